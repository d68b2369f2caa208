"""The examples of docs/own-data.md and docs/from-domainbed.md, as written but for shorter runs."""

import copy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from domainbed_runs import write_run
from helpers import csv_rows, make_trainer
from manual_blocks import blocks, run_commands
from own_pictures import write_tree

pytestmark = pytest.mark.slow


def test_from_a_folder_to_a_table_and_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "pictures", count=2)
    Path("pictures.csv").write_text(blocks("own-data.md", "csv")[0])
    run_commands("own-data.md", capsys)
    first, again = ([row["mean"] for row in csv_rows(Path(root))] for root in ("runs/mine", "runs/best"))
    assert first == again and len(first) == 2 * 4
    exec(blocks("own-data.md", "python")[0], {})
    assert "['ant', 'bee', 'cat']" in capsys.readouterr().out


def test_moving_from_domainbed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAGL_DATA_DIR", str(tmp_path))
    write_tree(tmp_path / "VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), count=2)
    write_run(tmp_path / "domainbed_sweep", [0], [0.5])
    theirs, ours = blocks("from-domainbed.md", "python")
    Path("even_risk.py").write_text(ours)
    run_commands("from-domainbed.md", capsys, having="^(?!.*--domainbed)")

    algorithm = make_trainer("EvenRisk", "domains", network="mlp", dropout=0).algorithm
    batch, network = algorithm.train_set.fetch(torch.arange(0, 72, 5)), copy.deepcopy(algorithm.network)
    exec(theirs, names := {"ERM": SimpleNamespace, "torch": torch, "F": torch.nn.functional})
    twin = names["EvenRisk"](
        network=network, hparams={"penalty": 1.0}, optimizer=torch.optim.Adam(network.parameters())
    )
    minibatches = [(batch.x[rows], batch.y[rows]) for rows in batch.by_context().values()]
    for _ in range(3):
        assert twin.update(minibatches)["loss"] == pytest.approx(algorithm.update(batch).item(), rel=1e-5)
