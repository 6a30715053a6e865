"""Run a step forwards over many lanes, which may be sequences, posterior draws, particles or simulated agents."""

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from trialwise.recursion import expression as ex
from trialwise.recursion.lanes import INDEX, Lanes
from trialwise.recursion.machine import function_address
from trialwise.recursion.native import Arguments, aligned
from trialwise.recursion.step import Step

WIDTH = 16
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Forward:
    def __init__(self, step: Step) -> None:
        self.step, self.inputs = step, step.inputs()
        self._functions: dict[Any, Any] = {}

    def __call__(
        self, inputs: Mapping[str, Any], steps: int, lanes: int, state: np.ndarray | None = None
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The outputs, each (steps, lanes), and the last state, (names, lanes).

        Each input broadcasts to (steps, lanes). A given `state` is carried on from, and may be overwritten.
        """
        width = 1 if lanes <= 2 else WIDTH
        padded = -(-lanes // width) * width

        def pad(array: np.ndarray) -> np.ndarray:
            return array if lanes == padded else array[:, np.minimum(np.arange(padded), lanes - 1)]

        arrays = [np.atleast_2d(np.asarray(inputs[name], dtype=float)) for name in self.inputs]
        for name, array in zip(self.inputs, arrays, strict=True):
            if array.ndim != 2 or array.shape[0] not in (1, steps) or array.shape[1] not in (1, lanes):
                raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {(steps, lanes)}")
        if state is not None and (state.shape != (len(self.step.start), lanes) or state.dtype != np.float64):
            raise ValueError(f"the state must be floats of shape {(len(self.step.start), lanes)}")
        by_lane = tuple(array.shape[1] == lanes for array in arrays)
        strides = [(len(array) > 1) * (padded if own else 1) for array, own in zip(arrays, by_lane, strict=True)]
        results = aligned((len(self.step.outputs), steps, padded))
        arguments = Arguments(
            np.array([steps, padded, state is not None, *strides], dtype=np.int64),
            aligned((len(self.step.start), padded)) if state is None else pad(state),
            results,
            *(pad(array) if own else array for array, own in zip(arrays, by_lane, strict=True)),
        )
        if (by_lane, width) not in self._functions:
            identity = "forward", self.step.identity(), by_lane, width
            emit = functools.partial(self._emit, by_lane=by_lane, width=width)
            self._functions[by_lane, width] = _CALL(function_address(identity, emit))
        self._functions[by_lane, width](arguments.address)
        return dict(zip(self.step.outputs, results[:, :, :lanes], strict=True)), arguments.arrays[1][:, :lanes]

    def _emit(self, name: str, by_lane: tuple[bool, ...], width: int) -> str:
        code, step = Lanes(name, 1, width), self.step
        builder = code.builder
        sizes, saved, results, *arrays = (code.array(code.function.args[0], i) for i in range(3 + len(self.inputs)))
        steps, lanes, resume, *strides = (code.load(sizes, i, INDEX) for i in range(3 + len(self.inputs)))

        def inputs_at(time: Any, lane: Any) -> dict[ex.Expr, Any]:
            return {
                ex.symbol(name): code.load(array, code.index((time, stride), lane))
                if own
                else code.load_shared(array, (time, stride))
                for name, array, stride, own in zip(self.inputs, arrays, strides, by_lane, strict=True)
            }

        with code.loop(builder.sdiv(lanes, INDEX(width))) as group:
            lane = code.index((group, width))
            places = [code.index((row, lanes), lane) for row in range(len(step.start))]
            state = [code.variable(code.load(saved, place)) for place in places]
            with builder.if_then(builder.icmp_signed("==", resume, INDEX(0))):
                for value, variable in zip(code.evaluate(step.start.values(), inputs_at(0, lane)), state, strict=True):
                    builder.store(value, variable)
            with code.loop(steps) as time:
                known = inputs_at(time, lane)
                known |= {ex.symbol(name): builder.load(each) for name, each in zip(step.start, state, strict=True)}
                for row, value in enumerate(code.evaluate(step.outputs.values(), known)):
                    code.store(value, results, code.index((row, steps, lanes), (time, lanes), lane))
                following = code.evaluate((step.following[name] for name in step.start), known)
                for value, variable in zip(following, state, strict=True):
                    builder.store(value, variable)
            for place, variable in zip(places, state, strict=True):
                code.store(builder.load(variable), saved, place)
        return code.finish()
