"""Vectors of lanes as Numba values, and grids of them in memory, for recursions that are written by hand.

A vector takes part in arithmetic like a number. Everything here also works on plain numbers, so one
function serves a grid of any width.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, make_attribute_wrapper, models, register_model

from trialwise.compiler.machine import inline, lanes, native

WIDTH = 16
_FLOAT, _INDEX, _LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


def unrolled(function: Any) -> Any:
    """A compiled function that only other compiled functions call, and that is stored as a part of them.

    It is compiled again for each constant that it is called with, so loops of that length unroll.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False, "forceinline": True}
    return numba.njit(function, **options, **native.OPTIONS)


def kernel(function: Any) -> Any:
    """As `unrolled`, but compiled once."""
    return native.inner(function, _nrt=False, forceinline=True)


class _Sized(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class Vector(_Sized):
    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float) else None


class Mask(_Sized):
    """The result of comparing vectors."""

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Boolean) else None  # inference first meets a sum's starting 0.0


class Grid(_Sized):
    """Rows of vectors, unchecked: `grid[row, column]`, or `grid[column]` in the first row.

    `grid.stride` counts the floats from one row to the next. It is 0 for a value that holds on every row.
    """


@register_model(Vector)
@register_model(Mask)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = _FLOAT if isinstance(kind, Vector) else ir.IntType(1)
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


@register_model(Grid)
class _GridModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("start", types.CPointer(types.float64)), ("stride", types.int64)])


make_attribute_wrapper(Grid, "stride", "stride")


def _shuffled(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, len(order))([_LANE(each) for each in order]))


@lower_cast(types.Float, Vector)
def _in_every_lane(context: Any, builder: Any, given: Any, wanted: Any, value: Any) -> Any:
    first = builder.insert_element(context.get_value_type(wanted)(ir.Undefined), value, _LANE(0))
    return _shuffled(builder, first, [0] * wanted.width)


def _widest(*kinds: Any) -> Any:
    return next((Vector(each.width) for each in kinds if isinstance(each, Vector | Mask)), types.float64)


def _as(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if given != wanted and not isinstance(given, _Sized):
        value = context.cast(builder, context.cast(builder, value, given, types.float64), types.float64, wanted)
    return value


def _typed(function: Any, result: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        def generic(self, given: Any, named: Any) -> Any:
            kind = result(*given) if any(isinstance(each, _Sized) for each in given) else None
            return kind and kind(*given)

    infer_global(function)(Template)


def _operator(functions: list[Any], emit: Callable[..., Any], result: type[_Sized], operand: type[_Sized]) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = _widest(*signature.args)
        return emit(builder, *(_as(context, builder, *pair, kind) for pair in zip(values, signature.args, strict=True)))

    for function in functions:
        _typed(function, lambda *given: result(_widest(*given).width))
        for pair in ((operand, operand), (operand, types.Number), (types.Number, operand)):
            lower_builtin(function, *pair)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=lanes.FUSE)


def _comparison(test: str) -> Callable[..., Any]:
    return lambda builder, a, b: (builder.fcmp_unordered if test == "!=" else builder.fcmp_ordered)(test, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator([getattr(operator, _name), getattr(operator, "i" + _name)], _arithmetic(_instruction), Vector, Vector)
for _name, _test in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator([getattr(operator, _name)], _comparison(_test), Mask, Vector)
_operator([operator.and_], ir.IRBuilder.and_, Mask, Mask)


def _cell(grid: Grid) -> Any:
    return Vector(grid.width) if grid.width > 1 else types.float64


def _place(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    start, stride = cgutils.unpack_tuple(builder, values[0], 2)
    row, column = _INDEX(0), values[1]
    if isinstance(kinds[1], types.BaseTuple):
        row, column = cgutils.unpack_tuple(builder, values[1], 2)
    offset = builder.add(builder.mul(row, stride), builder.mul(column, _INDEX(kinds[0].width)))
    return builder.bitcast(builder.gep(start, [offset]), context.get_value_type(_cell(kinds[0])).as_pointer())


_typed(operator.getitem, lambda grid, index: _cell(grid))
_typed(operator.setitem, lambda grid, index, value: types.none)


@lower_builtin(operator.getitem, Grid, types.Any)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_place(context, builder, signature.args, values), align=8)


@lower_builtin(operator.setitem, Grid, types.Any, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _as(context, builder, values[2], signature.args[2], _cell(signature.args[0]))
    builder.store(value, _place(context, builder, signature.args, values), align=8)
    return context.get_dummy_value()


@intrinsic
def array(typing_context: Any, job: Any, slot: Any) -> Any:
    """The grid of numbers whose address and stride are entries 2·slot and 2·slot + 1 of `job`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(values[0], [builder.mul(values[1], _INDEX(2))])
        start = builder.inttoptr(builder.load(first), _FLOAT.as_pointer())
        return cgutils.make_anonymous_struct(builder, [start, builder.load(builder.gep(first, [_INDEX(1)]))])

    return Grid(1)(job, types.int64), emit


@intrinsic
def part(typing_context: Any, grid: Any, corner: Any) -> Any:
    """The grid that starts at a (row, column) of this one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.bitcast(_place(context, builder, signature.args, values), _FLOAT.as_pointer())
        return builder.insert_value(values[0], start, 0)

    return grid(grid, corner), emit


@intrinsic
def matrix(typing_context: Any, grid: Any, row: Any, columns: Any) -> Any:
    """One row of a grid, folded into rows of `columns`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, stride = cgutils.unpack_tuple(builder, values[0], 2)
        start = builder.gep(start, [builder.mul(values[1], stride)])
        return cgutils.make_anonymous_struct(builder, [start, builder.mul(values[2], _INDEX(grid.width))])

    return grid(grid, types.int64, types.int64), emit


def _regrouped(width: int) -> Any:
    return intrinsic(
        lambda typing_context, grid: (Grid(width)(grid), lambda context, builder, kinds, values: values[0])
    )


# The same memory, seen as cells of another width.
narrow, fours, wide = _regrouped(1), _regrouped(4), _regrouped(WIDTH)


@intrinsic
def like(typing_context: Any, example: Any, grid: Any) -> Any:
    """A grid's memory, seen as cells as wide as those of `example`."""
    return example(example, grid), lambda context, builder, signature, values: values[1]


@intrinsic
def where(typing_context: Any, mask: Any, yes: Any, no: Any) -> Any:
    kind = _widest(mask, yes, no)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *(_as(context, builder, values[i], signature.args[i], kind) for i in (1, 2)))

    return kind(mask, yes, no), emit


@intrinsic
def maximum(typing_context: Any, first: Any, second: Any) -> Any:
    """The larger; the second if either is NaN."""
    kind = _widest(first, second)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_as(context, builder, *pair, kind) for pair in zip(values, signature.args, strict=True))
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return kind(first, second), emit


@intrinsic
def anywhere(typing_context: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(getattr(mask, "width", 1)))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), emit


def _function(name: str) -> Any:
    def typer(typing_context: Any, x: Any) -> Any:
        kind = _widest(x)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if isinstance(kind, Vector) and name in ("exp", "log"):
                return getattr(inline.InlineLanes(builder, kind.width), name)(values[0])
            suffix = f"v{kind.width}f64" if isinstance(kind, Vector) else "f64"
            declared = ir.FunctionType(values[0].type, [values[0].type])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.{suffix}"), values
            )

        return kind(kind), emit

    return intrinsic(typer)


exp, log, sqrt, absolute = map(_function, ("exp", "log", "sqrt", "fabs"))


def _rotation(places: int) -> Any:
    def typer(typing_context: Any, vector: Any) -> Any:
        order = [(lane + places) % vector.width for lane in range(vector.width)]
        return vector(vector), lambda context, builder, signature, values: _shuffled(builder, values[0], order)

    return intrinsic(typer)


from_previous_lane, from_next_lane = _rotation(-1), _rotation(1)


@intrinsic
def address(typing_context: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, values: builder.ptrtoint(values[0], _INDEX)
