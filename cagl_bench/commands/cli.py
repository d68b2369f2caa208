"""What all commands share: flag spelling, one-line errors and exit codes."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from ..errors import UserError, describe, suggestion
from ..loading.domainbed.checkout import checkout_root
from ..messages import say


class _HelpShown(SystemExit):
    """Any other exit comes from a plugin."""


class Parser(argparse.ArgumentParser):
    """Accepts `--data-dir` for `--data_dir`, and reports a mistake in one line. Its help starts with the example."""

    def __init__(self, *args: Any, example: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})
        self.example = f"{self.prog} {example}" if example else ""
        self._given_flags: list[str] = []

    def format_help(self) -> str:
        return f"example: {self.example}\n\n" * bool(self.example) + super().format_help()

    def subcommands(self) -> dict[str, "Parser"]:
        groups = (action for action in self._actions if isinstance(action, argparse._SubParsersAction))
        return {name: command for group in groups for name, command in group.choices.items()}

    def shown_arguments(self) -> list[argparse.Action]:
        return [action for action in self._actions if action.help != argparse.SUPPRESS]

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        try:
            super()._check_value(action, value)
        except argparse.ArgumentError as error:
            error.message += "." + suggestion(str(value), map(str, action.choices or ()))
            raise

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else args
        return super().parse_args([_with_underscores(str(word)) for word in words], namespace)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._given_flags = [word.partition("=")[0] for word in args or () if word.startswith("--")]
        return super().parse_known_args(args, namespace)

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else args
        return super().parse_intermixed_args([_with_underscores(str(word)) for word in words], namespace)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        sys.stderr.write(message or "")
        raise _HelpShown(status)

    def error(self, message: str) -> NoReturn:
        if message.startswith(("unrecognized arguments", "the following arguments are required")):
            parts = (self, *self.subcommands().values())
            known = {flag for part in parts for action in part._actions for flag in action.option_strings}
            shown = {flag for part in parts for action in part.shown_arguments() for flag in action.option_strings}
            if unknown := next((flag for flag in self._given_flags if flag not in known), None):
                message += "." + suggestion(unknown, shown)
        raise UserError(f"{message} (see `{self.prog} --help`)")


def _with_underscores(word: str) -> str:
    if not word.startswith("--"):
        return word
    name, equals, value = word[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"


def user_path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data_dir",
        type=user_path,
        help="where data is found or downloaded to (default: $CAGL_DATA_DIR, or your data folder)",
    )
    add_plugin_flag(parser)


def add_plugin_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        type=user_path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="Python files that register algorithms, data sets, networks, metrics or selection rules",
    )
    parser.add_argument(
        "--domainbed",
        type=checkout_root,
        dest="plugin",
        action="append",
        metavar="DIR",
        help="a DomainBed checkout, whose classes become the algorithms domainbed:NAME",
    )


def exit_code(command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console that lacks ± still gets its table
    try:
        return command()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        say(f"error: {error}")
        if getattr(error, "errno", None) in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            say("The file system may have no file locks (flock); use another, or have it mounted with them.")
        return 2
    except _HelpShown:
        raise
    except SystemExit as error:
        say(f"error: a plugin ended the program: {describe(error)}. Raise an exception instead")
        return 2
    except KeyboardInterrupt:
        return 130
