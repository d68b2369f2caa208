"""An export: a sweep's plan and its runs' records, in two files."""

from pathlib import Path

PACKED_RECORDS = "records.jsonl"


def is_export(folder: Path) -> bool:
    return (folder / PACKED_RECORDS).is_file()
