"""Run a step forwards over many lanes, which may be sequences, posterior draws, particles or simulated agents."""

import ctypes
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.machine.lanes import INDEX, Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import Arguments, aligned
from trialwise.compiler.step import Step

WIDTH = 16
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_NO_FAMILIES = np.empty(0, np.int64)
# For each input: whether it has one value for "all", a "lane" or a "family"; and whether it may change with the step.
Layout = tuple[tuple[str, bool], ...]


class Forward:
    """An `inherited` input has one value for each family of lanes."""

    def __init__(self, step: Step, inherited: Collection[str] = ()) -> None:
        self.step, self.inputs, self.inherited = step, step.inputs(), inherited
        self._functions: dict[Any, Any] = {}

    def __call__(
        self,
        inputs: Mapping[str, Any],
        steps: int,
        lanes: int,
        state: np.ndarray | None = None,
        family: np.ndarray = _NO_FAMILIES,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The outputs, each (steps, lanes), and the last state, (names, lanes).

        Each input broadcasts to (steps, lanes); what follows from those with no axis of steps is computed once.
        A given `state` is carried on from, and may be overwritten.
        """
        width = 1 if lanes <= 2 else WIDTH
        padded = -(-lanes // width) * width

        def pad(array: np.ndarray) -> np.ndarray:
            return array if lanes == padded else array[..., np.minimum(np.arange(padded), lanes - 1)]

        if state is not None and (state.shape != (len(self.step.start), lanes) or state.dtype != np.float64):
            raise ValueError(f"the state must be floats of shape {(len(self.step.start), lanes)}")
        arrays, layout, strides, families = [], [], [], 0
        for name in self.inputs:
            array = np.asarray(inputs[name], dtype=float)
            rows, columns = (1, 1, *array.shape)[-2:]
            by = "family" if name in self.inherited else "lane" if array.ndim and columns == lanes else "all"
            if by == "family":
                families = columns
                fits = len(family) == padded and columns >= WIDTH and columns > family[-1]
            if array.ndim > 2 or rows not in (1, steps) or not (fits if by == "family" else columns in (1, lanes)):
                raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {(steps, lanes)}")
            arrays.append(pad(array) if by == "lane" else array)
            layout.append((by, array.ndim == 2))
            strides.append(arrays[-1].shape[1] if rows > 1 else 0)
        results = aligned((len(self.step.outputs), steps, padded))
        sizes = np.array([steps, padded, state is not None, families, *strides], dtype=np.int64)
        saved = aligned((len(self.step.start), padded)) if state is None else pad(state)
        arguments = Arguments(sizes, saved, results, family, *arrays)
        if (key := (tuple(layout), width)) not in self._functions:
            emit = functools.partial(self._emit, layout=key[0], width=width)
            self._functions[key] = _CALL(function_address(("forward", self.step.identity(), key), emit))
        self._functions[key](arguments.address)
        return dict(zip(self.step.outputs, results[:, :, :lanes], strict=True)), arguments.arrays[1][:, :lanes]

    def _emit(self, name: str, layout: Layout, width: int) -> str:
        code, step = Lanes(name, 1, width), self.step
        builder, count = code.builder, 4 + len(self.inputs)
        sizes, saved, results, family, *arrays = (code.array(code.function.args[0], i) for i in range(count))
        steps, lanes, resume, families, *strides = (code.load(sizes, i, INDEX) for i in range(count))

        with code.loop(builder.sdiv(lanes, INDEX(width))) as group:
            lane = code.index((group, width))
            inherit = code.gatherer(family, lane, families) if any(by == "family" for by, _ in layout) else None

            def loaded(time: Any, changing: bool) -> dict[ex.Expr, Any]:
                def by_lane(array: Any, row: Any) -> Any:
                    return code.load(array, code.index(row, lane))

                loads: dict[str, Any] = {"all": code.load_shared, "lane": by_lane, "family": inherit}
                return {
                    ex.symbol(name): loads[by](array, (time, stride))
                    for name, array, stride, (by, changes) in zip(self.inputs, arrays, strides, layout, strict=True)
                    if changes == changing
                }

            steady = loaded(0, changing=False)
            places = [code.index((row, lanes), lane) for row in range(len(step.start))]
            state = [code.variable(code.load(saved, place)) for place in places]
            with builder.if_then(builder.icmp_signed("==", resume, INDEX(0))):
                first = code.evaluate(step.start.values(), steady | loaded(0, changing=True))
                for value, variable in zip(first, state, strict=True):
                    builder.store(value, variable)
            with code.loop(steps) as time:
                known = steady | loaded(time, changing=True)
                known |= {ex.symbol(name): builder.load(each) for name, each in zip(step.start, state, strict=True)}
                for row, value in enumerate(code.evaluate(step.outputs.values(), known)):
                    code.store(value, results, code.index((row, steps, lanes), (time, lanes), lane))
                following = code.evaluate((step.following[name] for name in step.start), known)
                for value, variable in zip(following, state, strict=True):
                    builder.store(value, variable)
            for place, variable in zip(places, state, strict=True):
                code.store(builder.load(variable), saved, place)
        return code.finish()
