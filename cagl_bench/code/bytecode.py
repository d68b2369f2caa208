"""What a function's bytecode does, apart from its layout, and how it uses the names from outside it."""

import bisect
import dis
import functools
import inspect
import re
from types import CodeType
from typing import Any, NamedTuple

_COLLECTING = ("append", "extend", "write", "add_scalar")
_HALTING = {
    "kill",
    "raise_signal",
    "_exit",
    "exit",
    "sleep",
    "breakpoint",
    "set_trace",
    "SystemExit",
    "KeyboardInterrupt",
}
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# In the letters of `_letter`: `x[k].append(`, `x[k] = `, `x[k] += `, `x.a = ` and `x += 1`.
_ONLY_WRITES = re.compile(r"(?:v\[)*(?:a|v=|vc|\.)|vos")


class Uses(NamedTuple):
    variables: set[str]
    """The globals and closed-over variables that it reads."""
    attributes: set[str]
    written: set[str]
    """The variables and attributes that it sets, counts up or logs into."""
    imports: set[str]


@functools.cache
def uses(code: CodeType) -> Uses:
    """With those of the functions inside it."""
    found, instructions = Uses(set(), set(), set(), set()), _instructions(code)
    for position, step in enumerate(instructions):
        if step.opname in (*_VARIABLES, *_ATTRIBUTES):
            following = "".join(_letter(other, step.argval) for other in instructions[position + 1 : position + 12])
            read = found.variables if step.opname in _VARIABLES else found.attributes
            (found.written if _ONLY_WRITES.match(following) else read).add(step.argval)
        elif step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            found.written.add(step.argval)
        elif step.opname in ("IMPORT_FROM", "LOAD_CONST") and isinstance(step.argval, str):  # as for `getattr`
            found.attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            found.imports.add(step.argval)
        elif isinstance(step.argval, CodeType):
            for names, inner in zip(found, uses(step.argval), strict=True):
                names.update(inner)
    if "globals" in found.variables:  # any text may then name one
        found.variables.update(found.attributes)
    return found


def may_halt(code: CodeType) -> bool:
    """Whether it can stop or pause its process. A flag that such a function polls is a signal, and no setting."""
    return not _HALTING.isdisjoint(code.co_names)


def steps(code: CodeType) -> tuple[Any, ...]:
    """Its parameters and instructions, without line numbers."""
    instructions = _instructions(code)
    offsets = [step.offset for step in instructions]

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst and step.arg is not None:  # `dis` leaves a call's keywords unread
            return code.co_consts[step.arg]
        return bisect.bisect_left(offsets, step.argval) if step.opcode in dis.hasjrel else step.argval

    return inspect.getargs(code), *((step.opname, argument(step)) for step in instructions)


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
