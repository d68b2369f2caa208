"""What a function's bytecode does, apart from its layout, and which outside variables it reads."""

import bisect
import dis
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

_COLLECTING = ("append", "extend", "write", "add_scalar")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
# In the letters of `_letter`: `x[k].append(`, `x[k] = `, `x[k] += `, `x.a = ` and `x += 1`.
_ONLY_WRITES = re.compile(r"(?:v\[)*(?:a|v=|vc|\.)|vos")


def steps(code: CodeType) -> tuple[Any, ...]:
    """Its parameters and instructions, without line numbers."""
    instructions = _instructions(code)
    offsets = [step.offset for step in instructions]

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst and step.arg is not None:  # `dis` leaves a call's keywords unread
            return code.co_consts[step.arg]
        return bisect.bisect_left(offsets, step.argval) if step.opcode in dis.hasjrel else step.argval

    return inspect.getargs(code), *((step.opname, argument(step)) for step in instructions)


def imports(code: CodeType) -> list[str]:
    return [step.argval for step in _instructions(code) if step.opname == "IMPORT_NAME"]


def inputs(code: CodeType) -> set[str]:
    """The globals and closed-over variables that it reads. One that it only counts up or logs into is an output."""
    names = set()
    for part in _nested(code):
        instructions = _instructions(part)
        for position, step in enumerate(instructions):
            if step.opname in _LOADS:
                following = instructions[position + 1 : position + 12]
                if not _ONLY_WRITES.match("".join(_letter(other, step.argval) for other in following)):
                    names.add(step.argval)
    return names


def _letter(step: dis.Instruction, variable: str) -> str:
    match step.opname:
        case "LOAD_METHOD" | "LOAD_ATTR":
            return "a" if step.argval in _COLLECTING else "?"
        case "BINARY_SUBSCR" | "BINARY_OP":
            return "[" if step.opname == "BINARY_SUBSCR" or step.argrepr == "[]" else "o"
        case "STORE_GLOBAL" | "STORE_DEREF":
            return "s" if step.argval == variable else "?"
        case "COPY":
            return "c" if step.arg == 2 else "?"
        case "LOAD_CONST" | "LOAD_SMALL_INT" | "LOAD_FAST" | "LOAD_FAST_BORROW":
            return "v"
    return {"STORE_SUBSCR": "=", "STORE_ATTR": "."}.get(step.opname, "?")


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
