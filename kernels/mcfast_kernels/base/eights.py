"""Vectors of eight words: fetching them from scattered places, and closing the gaps in them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from mcfast_kernels.base.jit import Array, inline, u64
from mcfast_kernels.base.simd import Vector, load, store

EIGHT = np.uint64(8)
LOW_HALF = np.uint64(2**32 - 1)
_WORDS = Vector(types.uint64, 8)
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_COUNTING = np.arange(8, dtype=np.uint64)
# For each set of four words that are kept: their number, and the halves of all with theirs first.
_IS_KEPT = np.arange(16)[:, None] >> np.arange(8) // 2 & 1
_HOW_MANY = _IS_KEPT.sum(axis=1, dtype=np.uint64) // 2
_KEPT_FIRST = np.argsort(-_IS_KEPT, axis=1, kind="stable").astype(np.uint32)
# Narrower registers lack the instructions, and one step at a time is then the quicker.
HAS_EIGHTS = "+avx2" in (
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
def _permuted(_: Any, vector: Any, first: Any, order: Any) -> Any:
    """The four words from a constant `first` on, with their 32-bit halves in another `order`."""
    if not isinstance(first, types.IntegerLiteral):
        return None
    four = Vector(types.uint64, 4)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, places = args[2].type, range(first.literal_value, first.literal_value + 4)
        words = builder.bitcast(_shuffled(builder, args[0], args[0], places), halves)
        kind = ir.FunctionType(halves, [halves, halves])
        permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
        return builder.bitcast(
            builder.call(permute, [words, args[2]]), context.get_value_type(four)
        )

    return four(vector, first, order), codegen


@inline
def store_kept(array: Array, start: Any, vector: Any, kept: Any) -> Any:
    """Store the words whose bit is set in `kept`, with no gaps, and return where they end.

    Other words of the vector may follow them. Only where `HAS_EIGHTS`.
    """
    low, high = kept & u64(15), kept >> u64(4)
    middle = start + _HOW_MANY[low]
    store(array, start, _permuted(vector, 0, load(_KEPT_FIRST, EIGHT * low, 8)))
    store(array, middle, _permuted(vector, 4, load(_KEPT_FIRST, EIGHT * high, 8)))
    return middle + _HOW_MANY[high]
