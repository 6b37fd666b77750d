"""Each kind of table, read as chunks of rows."""
