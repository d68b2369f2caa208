"""From run folders to tables, as plain data. Nothing here loads torch."""
