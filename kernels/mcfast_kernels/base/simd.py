"""Explicit vectors for kernels.

LLVM's vectoriser turns a select before a store back into a branch, which a random card then
mispredicts. These few operations say what is meant, and LLVM maps them to any processor.
Integer vectors are unsigned; a scalar operand is cast to the vector's element type.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mcfast_kernels.base.jit import OPTIONS


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for `width` numbers in one register."""

    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"Vector({element} x {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba that a `Vector` is LLVM's own vector type."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    start = context.cast(builder, args[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for index in start, builder.add(start, start.type(vector.width - 1)):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    pointer = builder.gep(array.data, [start], inbounds=True)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return _pack(context, builder, [(value, kind)] * vector.width, vector)


def _pack(context: Any, builder: Any, scalars: Any, vector: Vector) -> Any:
    packed = context.get_value_type(vector)(ir.Undefined)
    for lane, (value, kind) in enumerate(scalars):
        scalar = context.cast(builder, value, kind, vector.element)
        packed = builder.insert_element(packed, scalar, ir.IntType(32)(lane))
    return packed


@intrinsic
def floats(_: Any, scalars: Any) -> Any:
    """A vector of float64 from a tuple of numbers."""
    vector = Vector(types.float64, len(scalars))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[0])
        return _pack(context, builder, zip(values, scalars, strict=True), vector)

    return vector(scalars), codegen


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, start: Any, width: Any) -> Any:
    """`array.flat[start : start + width]`, for a constant width."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, width.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return vector(array, start, width), codegen


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """`array.flat[start : start + width] = vector`, as bits, and without those that do not fit."""
    stored = Vector(array.dtype, vector.width)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[2]
        if stored != vector:
            narrows = array.dtype.bitwidth < vector.element.bitwidth
            convert = builder.trunc if narrows else builder.bitcast
            value = convert(value, context.get_value_type(stored))
        builder.store(value, _address(context, builder, signature, args, stored), align=1)

    return types.void(array, start, vector), codegen


@intrinsic
def gather_pairs(_: Any, pairs: Any, start: Any, rows: Any) -> Any:
    """Both columns of `pairs[rows[start : start + 8]]`, for an (n, 2) array of uint32.

    Plain loads and shuffles beat the gather instruction on most processors.
    """
    column = Vector(types.uint32, 8)
    result = types.UniTuple(column, 2)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        i32, i64 = ir.IntType(32), ir.IntType(64)
        table = context.make_array(pairs)(context, builder, args[0])
        words = builder.bitcast(table.data, i64.as_pointer())
        picks = context.make_array(rows)(context, builder, args[2]).data
        picks = builder.gep(picks, [context.cast(builder, args[1], start, types.intp)])
        halves = []
        for lanes in (0, 1, 4, 5), (2, 3, 6, 7):  # the order that needs no cross-lane shuffle
            half = ir.VectorType(i64, 4)(ir.Undefined)
            for place, lane in enumerate(lanes):
                row = builder.zext(builder.load(builder.gep(picks, [i64(lane)])), i64)
                if context.enable_boundscheck:
                    cgutils.do_boundscheck(
                        context, builder, row, builder.lshr(table.nitems, i64(1))
                    )
                word = builder.load(builder.gep(words, [row]), align=4)
                half = builder.insert_element(half, word, i32(place))
            halves.append(builder.bitcast(half, ir.VectorType(i32, 8)))
        columns = [
            builder.shuffle_vector(
                *halves, ir.VectorType(i32, 8)([i + odd for i in (0, 2, 8, 10, 4, 6, 12, 14)])
            )
            for odd in (0, 1)
        ]
        return context.make_tuple(builder, result, columns)

    return result(pairs, start, rows), codegen


@intrinsic
def select(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes if mask else no` without a branch, for vectors or scalars of one type."""
    kind = yes if isinstance(yes, Vector) else no

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(kind, Vector):
            sides = [_spread(context, builder, args[i], signature.args[i], kind) for i in (1, 2)]
            return builder.select(args[0], *sides)
        choice = builder.select(args[0], context.cast(builder, args[1], yes, kind), args[2])
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return kind(mask, yes, no), codegen


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """The condition, with a hint to keep its branch out of the way of the usual case."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type] * 2)
        expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(expect, [args[0], cgutils.false_bit])

    return types.boolean(types.boolean), codegen


@intrinsic
def element(_: Any, vector: Any, lane: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], args[1])

    return vector.element(vector, lane), codegen


@intrinsic
def as_bits(_: Any, mask: Any) -> Any:
    """A word with a bit for each lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.uint64(mask), codegen


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Whether any lane is true."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), codegen


@intrinsic
def first_of(_: Any, mask: Any) -> Any:
    """The first lane that is true, or the width if none is."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.width))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))

    return types.int64(mask), codegen


@intrinsic
def multiply_wide(_: Any, left: Any, right: Any) -> Any:
    """The high and the low 64 bits of an unsigned product."""
    result = types.UniTuple(types.uint64, 2)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(arg, wide) for arg in args))
        parts = builder.lshr(product, wide(64)), product
        return context.make_tuple(builder, result, [builder.trunc(p, args[0].type) for p in parts])

    return result(types.uint64, types.uint64), codegen


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array.flat[index]` into the cache. Any index is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        offset = context.cast(builder, args[1], index, types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        i32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, i32(0), i32(3), i32(1)])

    return types.void(array, index), codegen


def _define(function: Any, instruction: str) -> None:
    """Make a Python operator on vectors compile to an LLVM instruction."""
    compares = not instruction.rstrip("_").isalpha()

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = _spread(context, builder, args[1], right, left)
            is_float = isinstance(left.element, types.Float)
            if compares:
                compare = builder.fcmp_ordered if is_float else builder.icmp_unsigned
                return compare(instruction, args[0], other)
            return getattr(builder, "f" * is_float + instruction)(args[0], other)

        return (Vector(types.boolean, left.width) if compares else left)(left, right), codegen

    @overload(function, strict=False, jit_options={"forceinline": True, **OPTIONS})
    def for_vectors(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


for _function, _instruction in {
    operator.add: "add",
    operator.mul: "mul",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "lshr",
    operator.lt: "<",
    operator.gt: ">",
    operator.eq: "==",
    operator.ne: "!=",
}.items():
    _define(_function, _instruction)
