"""Tools that answer questions about CSV files."""

from ponder.toolkits.data.readers.file import CSVFile
from ponder.toolkits.data.results import Column, CSVInfo, CSVResult, Table
from ponder.toolkits.data.toolkit import DataToolkit

__all__ = ["CSVFile", "CSVInfo", "CSVResult", "CSVToolkit", "Column", "Table"]


class CSVToolkit(DataToolkit):
    """A `DataToolkit` for CSV files, whose tools are called `csv_query`, `csv_info` and so on.

    It takes the same arguments. A file's table is named after its stem.
    """

    _family = "csv"
