"""Each effect's own prior as a compiled function: f(x, arguments, out) writes the log density and its derivative."""

import functools
from typing import Any

import numpy as np
from numba import types

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import push_forward
from trialwise.compiler.machine.lanes import Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import address_of, floats
from trialwise.parameters.design import Design
from trialwise.parameters.priors import Link, Prior

MOST_ARGUMENTS = 3  # of a family
_FLOATS = types.CPointer(types.float64)
_CURVE_SIGNATURE = types.void(_FLOATS, types.CPointer(types.int64), _FLOATS)


def compiled_priors(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """For each effect, the address of its prior's function, or 0 if it has none; and that function's arguments."""
    functions = np.zeros(design.size, np.int64)
    arguments = np.zeros((design.size, MOST_ARGUMENTS))
    for block in design.blocks.values():
        if not (prior := block.prior):
            continue
        if curve := prior.curve:
            functions[block.span] = address_of(_on_curve, _CURVE_SIGNATURE)
            arguments.view(np.int64)[block.span] = curve.packed.ctypes.data, curve.packed.size, len(curve.edges)
        else:
            functions[block.span] = _of_family(prior.family, prior.link, len(prior.arguments))
            arguments[block.span, : len(prior.arguments)] = prior.arguments
    return functions, arguments


@functools.cache
def _of_family(family: str, link: Link, count: int) -> int:
    x = ex.symbol("x")
    arguments = [ex.symbol(f"argument {index}") for index in range(count)]
    value = Prior(family, (link.lower, link.upper), link).log_density(x, ex, arguments)

    def emit(name: str) -> str:
        code = Lanes(name, 3, 1)
        point, given, out = code.function.args
        known = {x: code.load(point, 0)} | {each: code.load(given, index) for index, each in enumerate(arguments)}
        for index, result in enumerate(code.evaluate([value, *push_forward([value], x)], known)):
            code.store(result, out, index)
        return code.finish()

    return function_address(("prior", value.key), emit)


def _on_curve(point: Any, arguments: Any, out: Any) -> None:
    """`Curve.__call__`, from the address and size of `Curve.packed` and the number of its edges."""
    packed, edge_count = floats(arguments, 0), arguments[2]
    edges = packed[:edge_count]
    terms = (len(packed) - edge_count) // (edge_count - 1)
    piece = np.searchsorted(edges[1:-1], point[0], side="right")
    width = edges[piece + 1] - edges[piece]
    share = (point[0] - edges[piece]) / width
    first = edge_count + piece * terms
    value = derivative = 0.0
    for power in range(terms - 1, -1, -1):
        derivative = derivative * share + value
        value = value * share + packed[first + power]
    out[0] = value
    out[1] = derivative / width
