"""The manual: its tutorial runs, its generated pages are current, its links hold, and every command helps."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from helpers import csv_rows
from mkdocs.exceptions import Abort
from stand_ins import write_waterbirds

from cagl_bench import collect_results, data, sweep

ROOT = Path(__file__).resolve().parents[2]
generate, site = (runpy.run_path(ROOT / "docs" / "site" / name) for name in ("generate.py", "build.py"))


def test_the_generated_pages_are_current():
    for path, text in generate["generated"]().items():
        assert path.read_text("utf-8") == text, f"{path.name} is out of date; run `make docs`"


@pytest.mark.slow
def test_the_site_builds_with_every_link_whole_and_can_be_searched(tmp_path):
    site["build_site"](tmp_path)
    index = json.loads((tmp_path / "search" / "search_index.json").read_text("utf-8"))
    assert any("--halving" in entry["text"] for entry in index["docs"] if "reference/commands" in entry["location"])


@pytest.mark.slow
def test_a_broken_anchor_fails_the_build(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.jsonl"))
    with (copy / "docs" / "glossary.md").open("a") as page:
        page.write("\n[gone](tutorial.md#no-such-heading)\n")
    with pytest.raises(Abort, match="1 warning"):
        site["build_site"](tmp_path / "site", copy)


@pytest.mark.slow
def test_the_tutorial_runs_on_stand_in_photographs(tmp_path, monkeypatch):
    """Cell by cell from the notebook, with shorter runs, and a tiny backbone in DINOv2's place."""
    monkeypatch.setenv("CAGL_DATA_DIR", str(write_waterbirds(tmp_path / "data" / "waterbirds", per_group=30).parent))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    plugin = f"--plugin {shlex.quote(str(ROOT / 'tests' / 'support' / 'shortcut_pictures.py'))}"
    stand_ins = {
        "sweep launch": f"sweep launch {plugin} --steps 6 --checkpoint_freq 3 --command_launcher inline",
        "dinov2,image_size=196": "coarse_pixels,image_size=32",
        "--output_dir audit": f"--output_dir audit --features coarse_pixels --image_size 32 {plugin}",
        "predictions.csv": f"predictions.csv {plugin}",
    }
    cells, printed = json.loads((ROOT / "docs" / "tutorial.ipynb").read_text("utf-8"))["cells"], ""
    for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
        magic, _, body = source.partition("\n")
        if magic == "%%bash":
            for real, small in stand_ins.items():
                body = body.replace(real, small)
            result = subprocess.run(["bash", "-e"], input=body, text=True, capture_output=True)
            assert result.returncode == 0, result.stderr
            printed += result.stdout
        elif magic.startswith("%%writefile"):
            Path(magic.split()[1]).write_text(body)
        else:
            exec(source, {})
    rows = csv_rows(tmp_path / "runs" / "contest", selection="blind")
    assert [(row["algorithm"], row["n"]) for row in rows] == [("ERM", "3"), ("Focal", "3"), ("Counterpoise", "3")]
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 40
    assert "#SBATCH --partition=main" in printed and "over 3 fresh seeds" in printed
    assert Path("audit/report.html").stat().st_size and Path("report.html").stat().st_size


@pytest.mark.parametrize("name", generate["COMMANDS"])
def test_every_help_starts_with_an_example_that_parses(name):
    parser = import_module(f"cagl_bench.commands.{name}")._parser()
    for command in (parser, *parser.subcommands().values()):
        example = command.format_help().partition("\n")[0]
        assert example.startswith(f"example: {command.prog} ")
        assert parser.parse_args(shlex.split(example.removeprefix(f"example: {parser.prog}")))
        assert all(argument.help for argument in command.shown_arguments() if argument.option_strings)


@pytest.mark.parametrize(
    ("command", "words", "meant"),
    [
        (sweep, "lanch", "launch"),
        (sweep, "launch --n_trails 2", "--n_trials"),
        (sweep, "launch --halfing", "--halving"),
        (sweep, "launch blnd", "blind"),
        (sweep, "launch --command_launcher slrum", "slurm"),
        (sweep, "launch --selection blindd", "blind"),
        (sweep, "launch --algorithms Counterpose", "Counterpoise"),
        (sweep, "status --outptu_dir x", "--output_dir"),
        (collect_results, "--inptu_dir x", "--input_dir"),
        (data, "show ColouredDigits", "ColoredDigits"),
        (collect_results, "--input_dir . --format markdwn", "markdown"),
        (collect_results, "--input_dir . --selecton=last", "--selection"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(command, words, meant, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command.main(words.split()) == 2
    assert f"Did you mean '{meant}'?" in capsys.readouterr().err
