"""Find the tables in files and data frames. `sources.py` picks the reader for each."""
