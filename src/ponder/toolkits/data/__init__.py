"""Tables in files and data frames: reading them into DuckDB, and querying them."""
