"""What all commands share: flag spelling, the layout of the help, one-line errors and exit codes."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from ..errors import UserError, describe, suggestion
from ..messages import say

AddFlag = Callable[..., argparse.Action]


class _ShortUsage(argparse.HelpFormatter):
    """The usage line names only what a command needs."""

    def add_usage(self, usage: Any, actions: Iterable[argparse.Action], groups: Any, prefix: str | None = None) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        super().add_usage(usage, needed, groups, prefix)


class CommandParser(argparse.ArgumentParser):
    """Accepts `--data-dir` for `--data_dir`, and reports a mistake in one line. Its help starts with the example."""

    def __init__(self, prog: str, description: str | None, example: str, **keywords: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=_ShortUsage, **keywords)
        self.example = f"{prog} {example}"
        self.subcommands: dict[str, CommandParser] = {}
        self._words: list[str] = []
        self._optionals.title = "usual flags"

    def group(self, title: str) -> AddFlag:
        """The `add_argument` of a further section of the help."""
        return self.add_argument_group(title).add_argument

    def format_help(self) -> str:
        return f"example: {self.example}\n\n{super().format_help()}"

    def shown_arguments(self) -> list[argparse.Action]:
        return [one for group in self._action_groups for one in group._group_actions if one.help != argparse.SUPPRESS]

    def parse(self, words: Sequence[Any]) -> argparse.Namespace:
        self._words = [_with_underscores(str(word)) for word in words]
        if not self.subcommands:
            return self.parse_intermixed_args(self._words)
        if words and words[0] in self.subcommands:
            return self.subcommands[words[0]].parse(words[1:])
        return self.parse_args(self._words)

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        try:
            super()._check_value(action, value)
        except argparse.ArgumentError as error:
            error.message += "." + suggestion(str(value), map(str, action.choices or ()))
            raise

    def error(self, message: str) -> NoReturn:
        given = [word.partition("=")[0] for word in self._words if word.startswith("--")]
        unknown = [flag for flag in given if flag not in self._option_string_actions]
        if unknown and message.startswith(("unrecognized arguments", "the following arguments are required")):
            message += "." + suggestion(unknown[0], [f for one in self.shown_arguments() for f in one.option_strings])
        raise UserError(f"{message} (see `{self.prog} --help`)")


def _with_underscores(word: str) -> str:
    if not word.startswith("--"):
        return word
    name, equals, value = word[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"


def run_command(
    make_parser: Callable[[], CommandParser],
    command: Callable[[argparse.Namespace], int | None],
    words: Sequence[str] | None = None,
) -> int:
    """A command's `main`, once the first two are given. Returns the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console that lacks ± still gets its table
    try:
        args = make_parser().parse(sys.argv[1:] if words is None else words)
        try:
            return command(args) or 0
        except SystemExit as error:
            raise UserError(f"a plugin ended the program: {describe(error)}. Raise an exception instead") from None
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        say(f"error: {error}")
        if getattr(error, "errno", None) in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            say("The file system may have no file locks (flock); use another, or have it mounted with them.")
        return 2
    except KeyboardInterrupt:
        return 130
