"""The exp and log of `Lanes`, written into a function that Numba is building."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from trialwise.compiler.machine import lanes, precision


class InlineLanes(lanes.Lanes):
    def __init__(self, builder: Any, width: int) -> None:
        self.builder = builder
        self.module = builder.module
        self.width = width
        self.precision = precision.DOUBLE


class _InlineScalars(InlineLanes):
    floats, integers = ir.DoubleType(), ir.IntType(64)

    def _in_every_lane(self, kind: Any, value: Any) -> Any:
        return value


@intrinsic
def exp(typing_context: Any, x: Any) -> Any:
    """Of one number. Unlike `math.exp`, it lets LLVM vectorise the loop that it stands in."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _InlineScalars(builder, width=1).exp(arguments[0])

    return types.float64(types.float64), emit
