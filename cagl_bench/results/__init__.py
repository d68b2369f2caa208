"""From run folders to tables. Nothing here loads torch."""
