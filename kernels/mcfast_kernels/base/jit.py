"""How kernels are compiled and cached.

Numba's own cache watches one source file, lets cold processes overwrite each other's entries
and fails without a writable folder. Here each compiled signature is one file, written
atomically and named by a hash of everything that shapes its code, so none of that can happen.
A checksum comes first in the file, since damaged machine code would crash the process.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, config, serialize
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Array = NDArray[Any]
# An unsigned index skips Numba's check for negative ones. Mixed with a signed integer or a
# bare literal it becomes signed or float, so hot loops wrap their constants too.
u64: Any = np.uint64

F = TypeVar("F", bound=Callable[..., Any])

# Kernels never allocate, and without the runtime Numba counts no references.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def cache_folder() -> Path:
    """Where code compiled from exactly these kernel sources is kept."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    root = Path(config.CACHE_DIR or platformdirs.user_cache_dir()) / "mcfast"
    return root / digest.hexdigest()[:16]


class _SourceKeyedCache(caching.NullCache):  # type: ignore[misc]
    """One function's compiled signatures, a file each in `cache_folder`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file(self, signature: Any, codegen: Any) -> Path:
        key = repr((signature, codegen.magic_tuple(), config.BOUNDSCHECK, config.OPT))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._file(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(payload).digest():
            return None
        rtsys.initialize(context)  # Numba's own cache loads the whole compiler here
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        file = self._file(signature, compiled.codegen)
        draft = file.with_name(uuid.uuid4().hex)
        with contextlib.suppress(OSError):  # with nowhere to write, each process compiles
            file.parent.mkdir(parents=True, exist_ok=True)
            payload = serialize.dumps(compiled._reduce())
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(file)


def _entry_point(function: F) -> F:
    return cast(F, numba.njit(nogil=True, **OPTIONS)(function))


def kernel(function: F) -> F:
    """An entry point that Python calls. It releases the GIL and is cached on disk."""
    dispatcher: Any = _entry_point(function)
    dispatcher._cache = _SourceKeyedCache(function)
    return cast(F, dispatcher)


@functools.cache
def uncached_copy(cached: Any) -> Any:
    """The same kernel, for argument types that bring a user's own code, which no cache can see."""
    return _entry_point(cached.py_func)


def is_outside_kernels(kind: type) -> bool:
    """Whether the cache would miss an edit to this class's bodies."""
    return not kind.__module__.startswith("mcfast_kernels.")


def inline(function: F) -> F:
    """A helper that is compiled into its callers. Python can call it too, uncompiled."""
    return cast(F, numba.extending.register_jitable(forceinline=True, **OPTIONS)(function))


def routine(function: F) -> F:
    """Like `inline`, but left as a call: for cold paths, and loops that need their registers."""
    return cast(F, numba.extending.register_jitable(forceinline=False, **OPTIONS)(function))


class ByType:
    """An inline helper whose body is chosen by the NamedTuple class of its first argument.

    Unlike passing a jitted function, this leaves the caller cacheable.
    """

    def __init__(self, declaration: Callable[..., Any]) -> None:
        self._bodies: dict[type, Callable[..., Any]] = {}
        options = {"forceinline": True, **OPTIONS}
        numba.extending.overload(declaration, strict=False, jit_options=options)(
            lambda first, *rest: self._bodies.get(first.instance_class)
        )

    def body(self, kind: type) -> Callable[[F], F]:
        def register(function: F) -> F:
            self._bodies[kind] = function
            return function

        return register

    def serves(self, kind: type) -> bool:
        return kind in self._bodies
