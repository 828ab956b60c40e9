"""A digest of settings that is the same in every process, even where they hold functions."""

import dataclasses
import hashlib
import numbers
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_CONSTANT = (numbers.Number, np.ndarray, tuple)


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(value, set()):
        digest.update(part if isinstance(part, bytes) else part.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def _parts(value: Any, seen: set[Any]) -> Iterator[str | bytes]:
    if callable(value):
        value = getattr(value, "py_func", value)
    if isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}", value.tobytes())
    elif isinstance(value, np.generic):
        yield from _parts(value.item(), seen)
    elif isinstance(value, float) and value.is_integer():
        yield repr(int(value))
    elif isinstance(value, numbers.Number | str | bytes | None):
        yield repr(value)
    elif isinstance(value, list | tuple):
        yield str(len(value))
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif isinstance(value, dict):
        yield from _parts(list(value.items()), seen)
    elif isinstance(value, types.CodeType):
        yield from _parts([value.co_code, value.co_consts, value.co_names], seen)
    elif isinstance(value, types.FunctionType) and value not in seen:
        seen.add(value)
        yield from _parts(_inputs(value), seen)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _parts(vars(value), seen)
    else:
        yield getattr(value, "__name__", type(value).__name__)


def _inputs(function: types.FunctionType) -> list[Any]:
    """A function's code and what it reads: defaults, enclosed variables and globals."""
    code, scope = function.__code__, function.__globals__
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    names = list(_names(code))
    read = [*enclosed, *(scope.get(name) for name in names)]
    # Of a module, its constants and Numba functions count; a library's own code does not.
    members = [vars(x).get(name) for x in read if isinstance(x, types.ModuleType) for name in names]
    kept = [
        x for x in members if (callable(x) and hasattr(x, "py_func")) or isinstance(x, _CONSTANT)
    ]
    return [code, function.__defaults__, read, kept]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
