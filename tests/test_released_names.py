"""A program written against release 0.1.0 keeps working: its modules, names, parameters, flags and defaults."""

import argparse
import functools
import importlib
import inspect
import json
from pathlib import Path
from unittest import mock

import pytest

RELEASED = Path(__file__).with_name("released")
NAMES, FLAGS = (json.loads((RELEASED / name).read_text()) for name in ("names.json", "flags.json"))


def parameters(function):
    def written(parameter):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**", parameter.KEYWORD_ONLY: "*,"}
        default = repr(parameter.default) if isinstance(parameter.default, str | int | float | None) else "..."
        return (
            stars.get(parameter.kind, "") + parameter.name + f"={default}" * (parameter.default is not parameter.empty)
        )

    return [written(parameter) for parameter in inspect.signature(function).parameters.values()]


def accepts_the_same_calls(now, released):
    """A parameter may gain a default, and new ones with defaults may follow the old."""
    by_name = {text.partition("=")[0]: text for text in now}
    positional = [text.partition("=")[0] for text in released if not text.startswith("*")]
    kept = [by_name.pop(text.partition("=")[0], "") for text in released]
    return (
        [text.partition("=")[0] for text in now[: len(positional)]] == positional
        and all(new == old or new.startswith(f"{old}=") for new, old in zip(kept, released, strict=True))
        and all("=" in text or text.startswith("*") for text in by_name.values())
    )


@pytest.mark.parametrize("module_name", NAMES)
def test_every_name_is_where_it_was_and_takes_the_same_calls(module_name):
    module = importlib.import_module(module_name)
    for name, released in NAMES[module_name].items():
        value = functools.reduce(getattr, name.split("."), module)
        if released is not None and not name.endswith(("Options", "HParams")):  # those are filled by keyword
            assert accepts_the_same_calls(parameters(value), released), name


def test_a_changed_call_is_noticed():
    assert accepts_the_same_calls(["a", "b=1", "c=2", "*,d=3"], ["a", "b=1"])
    assert not any(accepts_the_same_calls(now, ["a", "b=1"]) for now in (["a"], ["a", "b=2"], ["a", "c=1", "b=1"]))


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_there_with_its_default(command):
    door, *words = command.split()
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=StopIteration) as parse,
        pytest.raises(StopIteration),
    ):
        importlib.import_module(f"cagl_bench.{door}").main(words)
    parser = parse.call_args.args[0]
    if door == "sweep" and words:
        parser = parser._subparsers._group_actions[0].choices[words[0]]
    defaults = {flag: action.default for action in parser._actions for flag in action.option_strings}
    assert json.loads(json.dumps({flag: defaults[flag] for flag in FLAGS[command]})) == FLAGS[command]


def test_a_moved_name_can_still_be_patched():
    from cagl_bench.launch import slurm
    from cagl_bench.launch.slurm import arrays

    with mock.patch.object(slurm, "MAX_PACKED_RUNS", 1):
        assert arrays.MAX_PACKED_RUNS == 1
    assert arrays.MAX_PACKED_RUNS == slurm.MAX_PACKED_RUNS == 8
