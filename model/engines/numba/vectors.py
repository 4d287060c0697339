"""SIMD arithmetic in Numba, on a vector of neighbouring cells.

Numba would vectorise plain loops, but not keep the pools of several steps in registers. Each
operation takes vectors or scalars. Scalars alone give a scalar, which is float32 if any operand is.
A vector is float32 or float64, with the same number of lanes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
_HASH_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)  # odd, and with good avalanche behaviour

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_LANE_INDICES = _INTEGERS(list(range(LANES)))


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Vector({dtype})")
        self.dtype = dtype


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANES))


vector, double_vector = Vector(types.float32), Vector(types.float64)


def _broadcast_value(builder: Any, value: Any, value_type: Any) -> Any:
    first = builder.insert_element(value_type(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _cast_value(context: Any, builder: Any, value: Any, source_type: Any, target_type: Any) -> Any:
    if source_type == target_type or not isinstance(target_type, Vector):
        return context.cast(builder, value, source_type, target_type)
    value_type = context.get_value_type(target_type)
    if isinstance(source_type, Vector):
        return (builder.fptrunc if target_type == vector else builder.fpext)(value, value_type)
    element = context.cast(builder, value, source_type, target_type.dtype)
    return _broadcast_value(builder, element, value_type)


def _type_elementwise(build: Callable[..., Any], *operands: Any) -> Any:
    result = next(
        (each for each in (double_vector, vector, types.float32) if each in operands), types.float64
    )

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, operands, strict=True)
        return build(builder, *(_cast_value(context, builder, *pair, result) for pair in pairs))

    return result(*operands), lower


def _define_unary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _type_elementwise(build, a))


def _define_binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _type_elementwise(build, a, b))


def _define_ternary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: _type_elementwise(build, a, b, c))


def _call_llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, *values: Any) -> Any:
        value_type = values[0].type
        if isinstance(value_type, ir.VectorType):
            suffix = f"v{LANES}{value_type.element.intrinsic_name}"
        else:
            suffix = value_type.intrinsic_name
        signature = ir.FunctionType(value_type, [value_type] * len(values))
        function = cgutils.get_or_insert_function(
            builder.module, signature, f"llvm.{name}.{suffix}"
        )
        return builder.call(function, values)

    return build


def _define_comparison(operator: str) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered
        return builder.select(compare(operator, a, b), a.type(1.0), a.type(0.0))

    return _define_binary(build)


def _is_true(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("!=", value, value.type(0.0))


add, subtract = _define_binary(ir.IRBuilder.fadd), _define_binary(ir.IRBuilder.fsub)
multiply, divide = _define_binary(ir.IRBuilder.fmul), _define_binary(ir.IRBuilder.fdiv)
negative, multiply_add = _define_unary(ir.IRBuilder.fneg), _define_ternary(_call_llvm("fmuladd"))
sqrt, floor, ceil, trunc, fabs = map(
    _define_unary, map(_call_llvm, ("sqrt", "floor", "ceil", "trunc", "fabs"))
)
less, less_equal, greater, greater_equal = map(_define_comparison, ("<", "<=", ">", ">="))
equal, not_equal = map(_define_comparison, ("==", "!="))
# These two propagate a NaN in their second operand.
larger = _define_binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _define_binary(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)
where = _define_ternary(lambda builder, test, a, b: builder.select(_is_true(builder, test), a, b))


def _type_cast(source_type: Any, target_type: Any) -> Any:
    return target_type(source_type), lambda context, builder, _, values: _cast_value(
        context, builder, values[0], source_type, target_type
    )


def _define_conversion(dtype: Any) -> Any:
    return intrinsic(lambda _, a: _type_cast(a, Vector(dtype) if isinstance(a, Vector) else dtype))


# A broadcast gives a vector. A conversion gives a vector only from a vector.
broadcast = intrinsic(lambda _, number: _type_cast(number, vector))
broadcast_double = intrinsic(lambda _, number: _type_cast(number, double_vector))
convert, convert_double = map(_define_conversion, (types.float32, types.float64))


@intrinsic
def broadcast_like(_: Any, number: Any, pointer: Any) -> Any:
    """A vector of the type that `pointer` loads, with `number` in each lane."""
    signature, lower = _type_cast(number, Vector(pointer.dtype))
    return signature.return_type(number, pointer), lower


def _get_vector_address(builder: Any, pointer: Any, index: Any, value_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index], inbounds=True), value_type.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = context.get_value_type(signature.return_type)
        address = _get_vector_address(builder, values[0], values[1], value_type)
        return builder.load(address, align=4, typ=value_type)

    return Vector(pointer.dtype)(pointer, types.intp), lower


@intrinsic
def store(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        lanes = _cast_value(context, builder, values[2], value, Vector(pointer.dtype))
        address = _get_vector_address(builder, values[0], values[1], lanes.type)
        builder.store(lanes, address, align=4)

    return types.void(pointer, types.intp, value), lower


@intrinsic
def get_lane(_: Any, lanes: Any, index: Any) -> Any:
    signature = lanes.dtype(lanes, types.int32)
    return signature, lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def set_lane(_: Any, lanes: Any, value: Any, index: Any) -> Any:
    signature = lanes(lanes, lanes.dtype, types.int32)
    return signature, lambda _, builder, __, values: builder.insert_element(*values)


@intrinsic
def is_any_lane_true(_: Any, conditions: Any, count: Any) -> Any:
    """Whether any of the first `count` lanes is true."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        is_counted = builder.icmp_signed(
            "<", _LANE_INDICES, _broadcast_value(builder, values[1], _INTEGERS)
        )
        are_true = _is_true(builder, _cast_value(context, builder, values[0], conditions, vector))
        bits = builder.bitcast(builder.and_(are_true, is_counted), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(conditions, types.int32), lower


def _bitcast_to_integer(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _INTEGERS if value.type == _FLOATS else ir.IntType(32))


@_define_unary
def exponent(builder: Any, value: Any) -> Any:
    """The integer part of log2 of a positive float32."""
    bits = _bitcast_to_integer(builder, value)
    biased = builder.lshr(bits, bits.type(23))
    return builder.sitofp(builder.sub(biased, bits.type(127)), value.type)


@_define_unary
def mantissa(builder: Any, value: Any) -> Any:
    """The significand of a positive float32, from 1 to 2."""
    bits = _bitcast_to_integer(builder, value)
    fraction = builder.and_(bits, bits.type(2**23 - 1))
    return builder.bitcast(builder.or_(fraction, bits.type(127 << 23)), value.type)


@intrinsic
def draw_uniform(_: Any, key: Any, cell: Any) -> Any:
    """Random numbers strictly between 0 and 1, for the cells from `cell` on.

    Each is a hash of the key and the cell's index, so the order of drawing does not matter.
    """

    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.add(_broadcast_value(builder, values[1], _INTEGERS), _LANE_INDICES)
        for half in (values[0], builder.lshr(values[0], values[0].type(32))):
            half = _broadcast_value(builder, builder.trunc(half, ir.IntType(32)), _INTEGERS)
            bits = builder.xor(bits, half)
            for multiplier in _HASH_MULTIPLIERS:
                bits = builder.mul(bits, _INTEGERS(multiplier))
                bits = builder.xor(bits, builder.lshr(bits, _INTEGERS(15)))
        odd = builder.or_(builder.lshr(bits, _INTEGERS(8)), _INTEGERS(1))
        return builder.fmul(builder.sitofp(odd, _FLOATS), _FLOATS(2.0**-24))

    return vector(types.uint64, types.int32), lower
