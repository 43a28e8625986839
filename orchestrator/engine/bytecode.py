"""What a function does, read from the code that Python has loaded. Lines, prose and the words of errors are left out."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from types import CodeType
from typing import Any

_CALLING_FLAGS = 0x3AC  # *args, **kwargs, and the kinds of generator
_ABOUT_A_CLASS = ("__doc__", "__firstlineno__", "__qualname__")


@dataclass
class Listing:
    operations: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)  # these and the globals, in the order in which they are used
    globals: list[str] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    imports: list[tuple[str, tuple[str, ...], int]] = field(default_factory=list)  # module, names, level


def _span(instruction: dis.Instruction) -> tuple[Any, Any]:
    at = instruction.positions or dis.Positions()
    return (at.lineno or 0, at.col_offset or 0), (at.end_lineno or 0, at.end_col_offset or 0)


def _read(code: CodeType, listing: Listing) -> None:
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    listing.operations.append([arguments, code.co_flags & _CALLING_FLAGS, code.co_exceptiontable.hex()])
    instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    raised = [_span(one) for one in instructions if one.opname == "RAISE_VARARGS"]
    for at, (one, following) in enumerate(itertools.pairwise([*instructions, instructions[0]])):
        argument: Any = one.arg
        if following.opname == "STORE_NAME" and following.argval in _ABOUT_A_CLASS:
            continue
        if one.opcode in dis.hasconst:
            argument, (start, end) = None, _span(one)
            value = code.co_consts[one.arg or 0]
            if isinstance(value, CodeType):
                _read(value, listing)
            elif not (isinstance(value, str) and any(first <= start and end <= last for first, last in raised)):
                listing.constants.append(value)
        elif one.opname == "LOAD_GLOBAL":
            argument = (one.arg or 0) & 1
            listing.globals.append(one.argval)
        elif one.opcode in dis.hasname:
            argument = one.argrepr
            listing.attributes.add(one.argval)
            if one.opname in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                listing.globals.append(one.argval)
            if one.opname == "IMPORT_NAME":
                listing.imports.append((one.argval, instructions[at - 1].argval or (), instructions[at - 2].argval))
        listing.operations.append([one.opname, argument])


def listing_of(code: CodeType) -> Listing:
    _read(code, listing := Listing())
    return listing


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@cache
def compiled(source: bytes) -> frozenset[CodeType]:
    """The code of a module and of all its functions."""
    try:
        return frozenset(_nested(compile(source, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return frozenset()
