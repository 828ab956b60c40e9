"""Calls from one kernel to another that is compiled apart from it.

So a large kernel is compiled and cached once, whichever rule it is given, and a user's function
costs only the small loop around it. The callee's first argument refers to its context.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.extending import intrinsic

from mcfast_kernels.base.jit import kernel, uncached_copy
from mcfast_kernels.base.reference import Reference, load_whole

CONTEXT_WORDS = 512


class Callback(NamedTuple):
    """Two addresses, which are 0 where there is nothing to call."""

    code: int = 0
    context: int = 0


@intrinsic
def call(_: Any, callback: Any, arguments: Any) -> Any:
    """Run a callback on a tuple of arguments. It returns nothing, and what it raises is raised."""
    kinds = [types.voidptr, *arguments]

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        if isinstance(callback, Reference):
            value = load_whole(context, builder, callback, value)
        code, data = cgutils.unpack_tuple(builder, value)
        kind = context.call_conv.get_function_type(types.none, kinds)
        values = [
            builder.inttoptr(data, cgutils.voidptr_t),
            *cgutils.unpack_tuple(builder, args[1]),
        ]
        callee = builder.inttoptr(code, kind.as_pointer())
        status, _ = context.call_conv.call_function(builder, callee, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(callback, arguments), codegen


@intrinsic
def _write(_: Any, address: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        assert context.get_abi_sizeof(args[1].type) <= 8 * CONTEXT_WORDS
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=8)

    return types.void(address, value), codegen


@kernel
def write_context(address: int, context: Any) -> None:
    _write(address, context)


class Bound:
    """A kernel with its context. The `callback` is valid as long as this object lives.

    Args:
        context: A named tuple.
        examples: Arguments of just the types that `call` will pass.
        users_code: Whether the context's class brings code that no cache can see.
    """

    def __init__(self, callee: Any, context: Any, examples: Any, users_code: bool = False) -> None:
        self.context, self._memory = context, np.empty(CONTEXT_WORDS, np.uint64)
        address = self._memory.ctypes.data
        key = callee, compute_fingerprint((context, *examples))
        if key not in _compiled:  # for a large tuple, Numba's own look-up is slow
            _compiled[key] = _compile(callee, tuple(map(typeof, (context, *examples))), users_code)
        write, self._entry_point, code = _compiled[key]
        write(address, context)
        self.callback = Callback(code, address)

    def __call__(self, *arguments: Any) -> Any:
        """Run the kernel from Python."""
        return self._entry_point(self.callback.context, *arguments)


_compiled: dict[tuple[Any, bytes], tuple[Any, Any, int]] = {}


def _compile(callee: Any, kinds: tuple[Any, ...], users_code: bool) -> tuple[Any, Any, int]:
    """What writes the context, and the callee for Python and for kernels."""
    write: Any = write_context
    if users_code:
        callee, write = uncached_copy(callee), uncached_copy(write)
    signature = Reference(kinds[0]), *kinds[1:]
    entry_point = callee.compile(signature)
    compiled = callee.overloads[signature]
    code = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return write.compile((types.int64, kinds[0])), entry_point, code
