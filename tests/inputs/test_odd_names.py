"""Folder names that hold a plus sign or are not UTF-8."""

import itertools
import os

import pytest
from helpers import collect, launch
from own_pictures import write_tree

from cagl_bench import DomainDataset, UserError, data


class Sensors(DomainDataset):
    name = "Sensors"

    def domain_names(self):
        return ["rgb", "ir", "rgb+ir", "c++", '12" lens', " x", "sketch"]


def test_leaving_one_more_out_holds_out_exactly_those_domains():
    settings = set()
    for name in Sensors().domain_names():
        for other, dataset in Sensors({"test_env": name}).leave_one_out().items():
            again = dataset.with_options(test_env=dataset.setting)
            assert set(dataset.held_out) == set(again.held_out) == {name, other}
            settings.add(dataset.setting)
    assert len(settings) == len(list(itertools.combinations(Sensors().domain_names(), 2)))


@pytest.mark.parametrize(
    ("text", "setting"),
    [("rgb+ir", "rgb+ir"), ("sketch + 0", "rgb+sketch"), ("0+1", '"rgb"+"ir"'), ('6 + "c++"', '"c++"+"sketch"')],
)
def test_quotes_appear_only_where_a_plus_would_mislead(text, setting):
    assert Sensors({"test_env": text}).setting == setting


def test_a_plus_without_quotes_is_refused_with_the_fix():
    with pytest.raises(UserError, match=r'write "c\+\+" in quotes'):
        _ = Sensors({"test_env": "c+++sketch"}).held_out


def test_latin_1_names_reach_figures_and_tables(tmp_path, capsys):
    latin = os.fsdecode(b"caf\xe9")
    root = write_tree(tmp_path / "pics")
    for domain in root.iterdir():
        (domain / "ant").rename(domain / latin)
    (root / "day").rename(root / latin)
    text = f"ImageFolder:root={root},image_size=8,test_env={latin}"
    assert data.main(["show", text, "--output_dir", str(tmp_path)]) == 0
    assert (tmp_path / "ImageFolder-caf-.png").read_bytes()[1:4] == b"PNG"
    flags = ["--algorithms", "ERM", "--n_trials", 1, "--steps", 2, "--hparams", '{"network": "mlp"}']
    assert launch(tmp_path / "out", "--datasets", text, *flags) == 0
    capsys.readouterr()
    assert collect(tmp_path / "out", "--format", "csv") == 0
    assert r"caf\udce9" in capsys.readouterr().out
