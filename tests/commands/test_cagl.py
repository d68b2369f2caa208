"""The `cagl` command, and what all commands share: help, spelling and suggestions."""

import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest
from helpers import launch

import cagl_bench
from cagl_bench import __main__, collect_results, data, sweep
from cagl_bench.commands import cagl
from cagl_bench.commands.sweep import make_parser
from cagl_bench.launch.request import LaunchOptions, SweepRequest
from cagl_bench.launch.slurm_options import SlurmOptions
from cagl_bench.plugin.fields import field_metadata
from cagl_bench.training.settings import WorkerSettings


def printed_by(capsys, *words):
    with pytest.raises(SystemExit) as ending:
        cagl.main(words)
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_the_help_lists_every_command_in_a_line(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = printed_by(capsys, "--help")
    assert all(re.search(rf"(?m)^ +{name} +{summary}$", text) for name, summary in cagl.COMMANDS.items())
    assert printed_by(capsys) == text
    assert printed_by(capsys, "--version") == f"cagl-bench {cagl_bench.__version__}\n"


@pytest.mark.parametrize("name", cagl.COMMANDS)
def test_every_command_has_its_door_and_a_help_that_starts_with_the_usual(name):
    module = import_module(f"cagl_bench.commands.{name}")
    assert name == "list" or import_module(f"cagl_bench.{name}").main is module.main
    parser = module.make_parser()
    for command in (parser, *parser.subcommands.values()):
        example, _, rest = command.format_help().partition("\n")
        assert example.startswith(f"example: {command.prog} ")
        assert parser.parse(shlex.split(example.removeprefix(f"example: {parser.prog}")))
        assert all(argument.help for argument in command.shown_arguments() if argument.option_strings)
        usual = rest.partition("usual flags:")[2].partition("\n\n")[0]
        assert 1 <= usual.count("\n  -") <= 10


def test_every_declared_flag_is_one_of_launch():
    given = vars(make_parser().parse(["launch", "--n-trials=2", "--slurm_time", "1:00", "--setup", "a", "--halving"]))
    for schema in (SweepRequest, LaunchOptions, WorkerSettings, SlurmOptions):
        assert {name for name, about in field_metadata(schema).items() if about.get("help")} <= given.keys()
    assert [given[name] for name in ("n_trials", "time", "setup", "halving", "seed")] == [2, "1:00", ["a"], True, None]


def test_reading_commands_and_their_help_load_no_torch(tmp_path):
    launch(tmp_path, "--datasets", "ColoredDigits", "--algorithms", "ERM", "--steps", 2, "--n_trials", 1)
    script = f"""
import contextlib, sys
from cagl_bench.commands.cagl import COMMANDS, main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not sys.modules.keys() & {{"numpy", "cagl_bench.plugin"}}
assert main(["collect-results", "--input_dir", {str(tmp_path)!r}]) == 0
assert main(["sweep", "status", "--output_dir", {str(tmp_path)!r}]) == 0
for name in COMMANDS.keys() - {{"audit"}}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert "torch" not in sys.modules
"""
    assert "1 done" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_the_listing_shows_plugins_and_their_settings(tmp_path, capsys):
    assert __main__.main([]) == __main__.main(["lff"]) == cagl.main(["list", "ColoredMNIST"]) == 0
    listing = capsys.readouterr().out
    assert all(word in listing for word in ("IRMCon-IPW", "quick", "loss_decay", "test_ratio"))
    assert __main__.main(["sweep", "status", "--output_dir", str(tmp_path)]) == 2
    assert "cagl list" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "words", "meant"),
    [
        (cagl, "swep launch", "sweep"),
        (cagl, "--verison", "--version"),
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
