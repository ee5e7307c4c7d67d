"""Tools that answer questions about CSV files."""

from ponder.toolkits.csv.layout import CSVFile
from ponder.toolkits.csv.results import Column, CSVInfo, CSVResult, Table
from ponder.toolkits.csv.toolkit import CSVToolkit

__all__ = ["CSVFile", "CSVInfo", "CSVResult", "CSVToolkit", "Column", "Table"]
