import os

import pytest
from support.wire import Wire

# Set before any of the frameworks is imported, and inherited by the processes that tests start.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
)


@pytest.fixture
def wire():
    with Wire() as server:
        yield server
