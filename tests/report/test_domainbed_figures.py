"""DomainBed's published cells beside ours."""

import csv
import io

import pytest
from helpers import collect
from simulated_sweep import write_sweep

from cagl_bench import get_dataset_class
from cagl_bench.report import published

DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]


def cells(folder, capsys, *flags, recipe="domainbed", row="ERM", draws=1):
    about = {"dataset": "PACS", "contexts": DOMAINS, "domains": True, "options": {"recipe": recipe}}
    write_sweep(folder, {row: 0.5}, DOMAINS, draws=draws, checkpoints=2, **about)
    assert collect(folder, "--published", "--format", "csv", *flags) == 0
    return {line["setting"]: line for line in csv.DictReader(io.StringIO(capsys.readouterr().out))}


@pytest.mark.parametrize(("rule", "average"), [("train_val", "85.5"), ("oracle", "86.7"), ("test_val", "85.5")])
def test_the_figure_is_that_of_the_tables_rule(tmp_path, capsys, rule, average):
    found = cells(tmp_path, capsys, "--selection", rule)["average"]
    assert found["published_mean"] == average and "1 hyper-parameter draw, not 20" in found["published_differs"]
    assert ("selection is test_val, not train_val" in found["published_differs"]) == (rule == "test_val")


def test_domainbeds_whole_protocol_differs_in_nothing(tmp_path, capsys):
    found = cells(tmp_path, capsys, "--selection", "train_val", "--error", "sem", row="domainbed:SagNet", draws=20)
    assert [found[name]["published_mean"] for name in DOMAINS] == ["87.4", "80.7", "97.1", "80.0"]
    assert {line["published_differs"] for line in found.values()} == {""}


def test_pacs_from_scratch_keeps_the_figures_of_its_own_paper(tmp_path, capsys):
    assert "Qi et al." in cells(tmp_path, capsys, recipe="paper")["photo"]["published_source"]


def test_every_row_has_a_figure_for_each_domain_and_their_mean():
    for (_, name, _), (*figures, average) in published._domainbed_figures().items():
        assert len(figures) == len(get_dataset_class(name)().domain_names())
        assert sum(figure.mean for figure in figures) / len(figures) == pytest.approx(average.mean, abs=0.11)
