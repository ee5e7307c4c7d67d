"""Published CSV files, where a copy of them lies beside the repository."""

import csv
import json
from pathlib import Path

import pytest

from ponder.toolkits import CSVToolkit
from ponder.toolkits.csv import CSVFile

DATA = Path(__file__).parents[4] / "shared" / "data"

# Rows of notes, totals or units, which the published readings count as data.
NOT_DATA = {"clevercsv-milk": 9, "clevercsv-airedale": 1, "pollock-public-toilets": 1, "nu-1099": 1}


def items(name):
    index = DATA / name / "items.jsonl"
    if not index.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"no {name} data"))]
    found = map(json.loads, index.read_text(encoding="utf-8").splitlines())
    return [pytest.param(item, id=item["id"]) for item in found]


@pytest.mark.parametrize("item", items("csv_formats"))
def test_every_cell_of_a_published_file_is_read(item):
    path = DATA / "csv_formats" / item["file"]
    toolkit = CSVToolkit(CSVFile(path, name="t", as_text=True), max_rows=10_000)
    result = toolkit.query("FROM t")
    tidy = str.strip if item["compare"] == "trimmed" else str
    header, *rows = [[tidy(c) for c in row] for row in item["expected"] if "".join(row).strip()]
    width = len(result.columns)

    assert not any(cell for row in [header, *rows] for cell in row[width:])
    assert [[tidy(cell or "") for cell in row] for row in result.rows] == [r[:width] for r in rows]
    for name, heading in zip(result.columns, header, strict=False):
        assert name.startswith(" ".join(heading.split()))
    assert CSVToolkit(path).tables[0].row_count == len(rows) - NOT_DATA.get(item["id"], 0)


@pytest.mark.parametrize("item", items("wtq"))
def test_a_wikipedia_table_has_all_its_rows(item):
    path = DATA / "wtq" / item["table"]
    with path.open(encoding="utf-8", newline="") as text:
        header, *rows = csv.reader(text)

    toolkit = CSVToolkit(path)
    [table] = toolkit.tables
    aside = toolkit.info(table.totals).tables[0].row_count if table.totals else 0

    # The published count takes a repeat of the header for a row. One table has one.
    assert table.row_count + aside == item["n_rows"] - rows.count(header) - NOT_DATA.get(
        item["id"], 0
    )
    assert table.skip_rows == 0
