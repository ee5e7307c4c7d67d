"""What happens to a test that is about to start a server or a browser."""

import os

import pytest

allowed = True  # plain `pytest` turns this off


def require(program, missing):
    """Skip the test under plain `pytest`. Skip it too if `program` was not found, or fail in CI."""
    if not allowed:
        pytest.skip("It starts a server, so it runs with --all.")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
