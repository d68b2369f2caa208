"""The manual: its tutorial runs, its generated pages are current, and its links hold."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from helpers import csv_rows
from manual_blocks import run_line
from mkdocs.exceptions import Abort
from shortcut_pictures import FLAGS
from stand_ins import write_waterbirds

ROOT = Path(__file__).resolve().parents[2]
generate, site = (runpy.run_path(ROOT / "docs" / "site" / name) for name in ("generate.py", "build.py"))


def test_the_generated_pages_are_current():
    for path, text in generate["generated"]().items():
        assert path.read_text("utf-8") == text, f"{path.name} is out of date; run `make docs`"


@pytest.mark.slow
def test_the_site_can_be_searched_and_its_only_broken_link_is_the_one_put_there(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.jsonl"))
    with (copy / "docs" / "glossary.md").open("a") as page:
        page.write("\n[gone](tutorial.md#no-such-heading)\n")
    with pytest.raises(Abort, match="with 1 warning"):
        site["build_site"](tmp_path / "site", copy)
    index = json.loads((tmp_path / "site" / "search" / "search_index.json").read_text("utf-8"))
    assert any("--halving" in entry["text"] for entry in index["docs"] if "reference/commands" in entry["location"])


@pytest.mark.slow
def test_the_tutorial_runs_on_stand_in_photographs(tmp_path, monkeypatch, capsys):
    """Cell by cell from the notebook, with shorter runs, and a tiny backbone in DINOv2's place."""
    monkeypatch.setenv("CAGL_DATA_DIR", str(write_waterbirds(tmp_path / "data" / "waterbirds", per_group=30).parent))
    monkeypatch.chdir(tmp_path)
    stand_ins = {
        "sweep launch": "sweep launch --steps 6 --checkpoint_freq 3 --device cpu --command_launcher inline",
        "dinov2,image_size=196": "coarse_pixels,image_size=32",
        "--output_dir audit": " ".join(["--output_dir audit", *map(str, FLAGS)]),
    }
    cells, printed = json.loads((ROOT / "docs" / "tutorial.ipynb").read_text("utf-8"))["cells"], ""
    for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
        magic, _, body = source.partition("\n")
        if magic == "%%bash":
            for real, small in stand_ins.items():
                body = body.replace(real, small)
            printed += "".join(run_line(line, capsys) for line in body.replace("\\\n", "").splitlines())
        elif magic.startswith("%%writefile"):
            Path(magic.split()[1]).write_text(body)
        else:
            exec(source, {})
    rows = csv_rows(tmp_path / "runs" / "contest", selection="blind")
    assert [(row["algorithm"], row["n"]) for row in rows] == [("ERM", "3"), ("Focal", "3"), ("Counterpoise", "3")]
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 40
    assert "#SBATCH --partition=main" in printed and "over 3 fresh seeds" in printed
    assert Path("audit/report.html").stat().st_size and Path("report.html").stat().st_size
