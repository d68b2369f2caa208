"""The examples of docs/own-data.md and docs/from-domainbed.md, as written but for shorter runs."""

import copy
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import csv_rows, launch, make_trainer
from own_pictures import write_tree
from test_domainbed_folders import write_run

from cagl_bench import collect_results, data, train
from cagl_bench.plugin import loading, registry

DOCS = Path(__file__).resolve().parents[1] / "docs"
pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"))


def run_commands(page, capsys):
    for line in "".join(blocks(page, "sh")).splitlines():
        command, _, target = line.partition(" > ")
        short = [] if "best.toml" in command else ["--steps", "2", "--checkpoint_freq", "2"]
        capsys.readouterr()
        match shlex.split(command):
            case ["python", "-m", "cagl_bench.sweep", "launch", *flags, "--output_dir", output_dir]:
                code = launch(output_dir, *flags, *short)
            case ["python", "-m", "cagl_bench.train", *flags]:
                code = train.main([*flags, *short])
            case ["python", "-m", "cagl_bench.data", *flags]:
                code = data.main(flags)
            case ["collect_results", *flags]:
                code = collect_results.main(flags)
            case _:
                pytest.fail(f"cannot run {line}")
        assert code == 0, line
        if target:
            Path(target).write_text(capsys.readouterr().out)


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
    loading.load_installed_plugins()
    monkeypatch.setattr(registry.ALGORITHMS, "_entries", dict(registry.ALGORITHMS._entries))
    monkeypatch.setattr(loading, "_user_sources", {})
    monkeypatch.setenv("CAGL_DATA_DIR", str(tmp_path))
    write_tree(tmp_path / "VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), count=2)
    write_run(tmp_path / "domainbed_sweep", [0], [0.5])
    theirs, ours = blocks("from-domainbed.md", "python")
    Path("even_risk.py").write_text(ours)
    run_commands("from-domainbed.md", capsys)

    algorithm = make_trainer("EvenRisk", "domains", network="mlp", dropout=0).algorithm
    batch, network = algorithm.train_set.fetch(torch.arange(0, 72, 5)), copy.deepcopy(algorithm.network)
    exec(theirs, names := {"ERM": SimpleNamespace, "torch": torch, "F": torch.nn.functional})
    twin = names["EvenRisk"](
        network=network, hparams={"penalty": 1.0}, optimizer=torch.optim.Adam(network.parameters())
    )
    minibatches = [(batch.x[rows], batch.y[rows]) for rows in batch.by_context().values()]
    for _ in range(3):
        assert twin.update(minibatches)["loss"] == pytest.approx(algorithm.update(batch).item(), rel=1e-5)
