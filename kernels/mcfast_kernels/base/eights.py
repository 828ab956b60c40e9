"""Vectors of eight words: fetching them from scattered places, and closing the gaps in them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from mcfast_kernels.base.jit import inline, u64
from mcfast_kernels.base.simd import Vector, load

EIGHT = np.uint64(8)
LOW_HALF = np.uint64(2**32 - 1)
_WORDS = Vector(types.uint64, 8)
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_COUNTING = np.arange(8, dtype=np.uint64)
# Narrower registers lack the instructions, and one step at a time is then the quicker.
HAS_EIGHTS = "+avx512dq" in (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)


@inline
def counting_from(first: Any) -> Any:
    return load(_COUNTING, 0, 8) + first


@inline
def scale_down(bits: Any, count: Any) -> Any:
    """bits · count / 2^64, as the high half of `multiply_wide`, for a count under 2^32."""
    count = count & LOW_HALF
    return ((bits >> u64(32)) * count + ((bits & LOW_HALF) * count >> u64(32))) >> u64(32)


def _shuffled(builder: Any, left: Any, right: Any, places: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_I32, len(places))(list(places)))


@intrinsic
def gather(_: Any, table: Any, places: Any) -> Any:
    """`table[places]`. Records come as a tuple, with a vector for each of their 8-byte words.

    Plain loads and shuffles beat the gather instruction on most processors.
    """
    is_record = isinstance(table.dtype, types.Record)
    words = table.dtype.size // 8 if is_record else 1
    result = types.UniTuple(_WORDS, words) if is_record else _WORDS

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(table)(context, builder, args[0])
        item = ir.VectorType(_I64 if is_record else ir.IntType(table.dtype.bitwidth), words)
        size = words * item.element.width // 8
        offsets = builder.mul(args[1], args[1].type([size] * 8))
        parts = []
        for lane in map(_I32, range(8)):
            if context.enable_boundscheck:
                place = builder.extract_element(args[1], lane)
                cgutils.do_boundscheck(context, builder, place, array.nitems)
            start = builder.bitcast(array.data, cgutils.voidptr_t)
            address = builder.gep(start, [builder.extract_element(offsets, lane)])
            parts.append(builder.load(builder.bitcast(address, item.as_pointer()), align=1))
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [
                _shuffled(builder, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)
            ]
        columns = [
            _shuffled(builder, parts[0], parts[0], range(i, 8 * words, words)) for i in range(words)
        ]
        if is_record:
            return context.make_tuple(builder, result, columns)
        return builder.sext(columns[0], args[1].type)

    return result(table, places), codegen


@intrinsic
def count_true(_: Any, mask: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(builder.zext(builder.bitcast(args[0], ir.IntType(8)), _I64))

    return types.uint64(mask), codegen


@intrinsic
def compress(_: Any, vector: Any, mask: Any) -> Any:
    """The elements for which `mask` is true, and then zeros. Only where `HAS_EIGHTS`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = args[0].type
        kind = ir.FunctionType(words, [words, words, args[1].type])
        name = "llvm.x86.avx512.mask.compress.v8i64"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [args[0], words(None), args[1]])

    return vector(vector, mask), codegen
