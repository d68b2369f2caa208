from unittest import mock

import pytest
from helpers import csv_text, launch

from cagl_algorithms.irmcon_ipw import IRMConIPW
from cagl_bench.store.run_folder import RunFolder

SWEEP = """datasets = ["ColoredDigits"]
algorithms = ["IRMCon-IPW"]
n_trials = 1
steps = 20
grid = {weight_base = [0, 0.1], irm_weight = [0, 1]}
"""


def records(root):
    states = {run.name: RunFolder(run).state() for run in root.glob("*/IRMCon-IPW/*")}
    return {name: [{**record, "seconds": 0} for record in state.records] for name, state in states.items()}


@pytest.mark.slow
def test_early_stages_run_once_for_each_distinct_setting_and_change_no_result(tmp_path):
    (file := tmp_path / "grid.toml").write_text(SWEEP)
    for folder, expected in (("shared", 2), ("alone", 4)):
        with (
            mock.patch.object(IRMConIPW, "sharing", IRMConIPW.sharing if folder == "shared" else None),
            mock.patch.object(IRMConIPW, "score_examples", autospec=True, side_effect=IRMConIPW.score_examples) as spy,
        ):
            assert launch(tmp_path / folder, file) == 0
        assert spy.call_count == expected
    assert records(tmp_path / "shared") == records(tmp_path / "alone")
    assert csv_text(tmp_path / "shared") == csv_text(tmp_path / "alone")
