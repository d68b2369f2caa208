"""A data set as users name it: `Name:key=value,key=value`.

A comma that no `key=` follows belongs to the value, and quotes are ordinary characters, as both may be in a path.
Any other value is written in braces, as a JSON string: `Name:{root="runs/lr=1,size=8",image_size=8}`.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..errors import UserError

_NEXT_OPTION = re.compile(r",(?=\s*[\w-]+\s*=)")
_BRACED_OPTION = re.compile(r'\s*([\w-]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^",]*?)\s*(?:,\s*|\Z)')


def format_dataset(name: str, options: Mapping[str, Any]) -> str:
    """Text that `split_dataset` reads back, whatever the values hold. Options that are None are left out."""
    texts = {key: _as_text(value) for key, value in options.items() if value is not None}
    if all(map(_is_plain, texts.values())):
        return f"{name}:{','.join(f'{key}={text}' for key, text in texts.items())}" if texts else name
    return name + ":{" + ",".join(f"{key}={_quoted(text)}" for key, text in texts.items()) + "}"


def split_dataset(text: str, example_option: str = "option") -> tuple[str, dict[str, str]]:
    """The name, and the options as text. `example_option` is for the message about a value without a key."""
    name, _, rest = text.partition(":")
    rest, options = rest.strip(), {}
    for key, value in _braced(rest, text) if rest.startswith("{") else _plain(rest, text, f"{name}:{example_option}"):
        key = key.replace("-", "_").lower()
        if key in options:
            raise UserError(f"'{text}' gives {key} twice; name the data set once for each value")
        options[key] = value
    return name, options


def _plain(rest: str, text: str, example: str) -> list[tuple[str, str]]:
    pairs = []
    for item in _NEXT_OPTION.split(rest.rstrip(",")) if rest else []:
        key, equals, value = item.partition("=")
        if not equals:
            raise UserError(f"cannot read '{text}': options are key=value pairs, as in {example}={item}")
        pairs.append((key.strip(), value.strip()))
    return pairs


def _braced(rest: str, text: str) -> list[tuple[str, str]]:
    inside, pairs = rest[1:-1].strip(), []
    while match := _BRACED_OPTION.match(inside):
        try:
            pairs.append((match[1], json.loads(match[2]) if match[2].startswith('"') else match[2]))
        except ValueError:
            break
        inside = inside[match.end() :]
    if inside or not rest.endswith("}"):
        raise UserError(
            f"cannot read '{text}': write options in braces as "
            r'{key="value",key=value}, with \" for a quote and \\ for a backslash'
        )
    return pairs


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_plain(text: str) -> bool:
    return text.isprintable() and text == text.strip().rstrip(",") and not _NEXT_OPTION.search(text)


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[\w.+-]+", text) else json.dumps(text, ensure_ascii=not text.isprintable())
