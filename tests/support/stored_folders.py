"""Checks of the folders that earlier releases stored."""

import csv
import io
from pathlib import Path

import pytest
from helpers import csv_rows

from cagl_bench.store.run_folder import RunFolder


def assert_table(folder, text):
    released = list(csv.DictReader(io.StringIO(text)))
    assert [{name: row[name] for name in released[0]} for row in csv_rows(Path(folder))] == released


def assert_ends_as_it_would_have(folder, about):
    """Up to rounding, which differs between processors."""
    for path, losses in about["last_losses"].items():
        assert RunFolder(Path(folder, path)).state().records[-1]["losses"] == pytest.approx(losses, rel=0.01)
