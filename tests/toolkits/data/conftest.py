import pytest

from ponder.toolkits import CSVToolkit

STAFF = """\
name,department,salary,start_date
Ada,Engineering,98000.10,2019-03-21
Bruno,Engineering,87000.20,2021-07-05
Zoë,Sales,61000.00,2020-05-18
Dana,Sales,1900.55,2023-01-09
"""


@pytest.fixture
def save(tmp_path):
    def save(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    """A toolkit whose table `t` has this content."""
    return lambda content, **options: CSVToolkit(save(content), **options)


@pytest.fixture(scope="module")
def staff(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "staff.csv"
    path.write_text(STAFF, encoding="utf-8")
    with CSVToolkit(path) as toolkit:
        yield toolkit
