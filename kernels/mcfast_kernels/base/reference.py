"""Named tuples by reference.

Numba hands a tuple to each helper field by field, and for one with dozens of arrays that is most of
the time that it takes to compile. A reference is one address. Its fields are read like the tuple's.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)


class Reference(types.Type):  # type: ignore[misc]
    """Numba's type for the address of a named tuple, which must not change while a kernel runs."""

    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, target.instance_class
        super().__init__(f"Reference({target})")

    @property
    def key(self) -> Any:
        return self.target

    def field(self, name: str) -> Any:
        """A named tuple within is a reference too."""
        kind = self.target[self.target.fields.index(name)]
        return Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


register_model(Reference)(models.OpaqueModel)


@unbox(Reference)
def _from_address(_: Reference, address: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.pyapi.long_as_voidptr(address))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    """Gives the types of a reference's attributes."""

    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.field(name) if name in reference.target.fields else None


def _typed(context: Any, builder: Any, reference: Reference, address: Any) -> Any:
    return builder.bitcast(address, context.get_value_type(reference.target).as_pointer())


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    """Number by number, each marked as constant, so that the compiler need not keep it at hand."""
    if not hasattr(kind, "elements"):
        number = builder.load(pointer)
        number.set_metadata("invariant.load", builder.module.add_metadata([]))
        return number
    value = kind(None)
    for i, part in enumerate(kind.elements):
        place = cgutils.gep_inbounds(builder, pointer, 0, i)
        value = builder.insert_value(value, _load(builder, place, part), i)
    return value


@lower_getattr_generic(Reference)
def _get_field(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    pointer, kind = _typed(context, builder, reference, address), reference.field(name)
    place = cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name))
    if isinstance(kind, Reference):
        return builder.bitcast(place, cgutils.voidptr_t)
    return _load(builder, place, context.get_value_type(kind))


def load_whole(context: Any, builder: Any, reference: Reference, address: Any) -> Any:
    return builder.load(_typed(context, builder, reference, address), align=8)


@intrinsic
def read_context(_: Any, reference: Any) -> Any:
    """The tuple itself. Only what is used gets loaded."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return load_whole(context, builder, reference, args[0])

    return reference.target(reference), codegen
