"""Run a step forwards over many lanes, which may be sequences, posterior draws, particles or simulated agents."""

import ctypes
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.memory import Banks
from trialwise.compiler.machine.lanes import Lanes
from trialwise.compiler.machine.linking import function_address
from trialwise.compiler.machine.native import Arguments, aligned
from trialwise.compiler.machine.vectors import INDEX
from trialwise.compiler.step import Step

WIDTH = 16
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_NO_FAMILIES = np.empty(0, np.int64)
MOST_LANES_ONE_BY_ONE = 2  # so few are quicker in turn than as a vector
# How an input reaches the loop: whether it has one value for "all", a "lane" or a "family", and whether it changes
# with the step.
Arrival = tuple[str, bool]


class Forward:
    """An `inherited` input has one value for each family of lanes."""

    def __init__(self, step: Step, inherited: Collection[str] = ()) -> None:
        self.step = step
        self.inputs = step.inputs()
        self.inherited = inherited
        self._functions: dict[Any, Any] = {}

    def __call__(
        self,
        inputs: Mapping[str, Any],
        steps: int,
        lanes: int,
        state: np.ndarray | None = None,
        family: np.ndarray = _NO_FAMILIES,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The outputs, each (steps, lanes), and the last state, (names and then slots of memory, lanes).

        Each input broadcasts to (steps, lanes); what follows from those with no axis of steps is computed once.
        A given `state` is carried on from, and may be overwritten.
        """
        width = 1 if lanes <= MOST_LANES_ONE_BY_ONE else WIDTH
        padded = -(-lanes // width) * width

        def pad(array: np.ndarray) -> np.ndarray:
            if lanes == padded:
                return array
            return np.concatenate([array, np.repeat(array[..., -1:], padded - lanes, axis=-1)], axis=-1)

        state_shape = len(self.step.start) + self.step.memory.length, lanes
        if state is not None and (state.shape != state_shape or state.dtype != np.float64):
            raise ValueError(f"the state must be floats of shape {state_shape}")

        arrays, arrivals, strides = [], [], []
        families = 0
        for name in self.inputs:
            array = np.asarray(inputs[name], dtype=float)
            rows, columns = (1, 1, *array.shape)[-2:]
            if name in self.inherited:
                one_value_for = "family"
                columns_fit = len(family) == padded and columns >= WIDTH and columns > family[-1]
                families = columns
            else:
                by_lane = array.ndim > 0 and columns == lanes
                one_value_for = "lane" if by_lane else "all"
                columns_fit = by_lane or columns == 1
            rows_fit = array.ndim <= 2 and rows in (1, steps)
            if not (rows_fit and columns_fit):
                raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {(steps, lanes)}")
            if one_value_for == "lane":
                array = pad(array)
            arrays.append(array)
            changes = array.ndim == 2
            arrivals.append((one_value_for, changes))
            strides.append(array.shape[1] if rows > 1 else 0)

        resume = state is not None
        sizes = np.array([steps, padded, resume, families, *strides], dtype=np.int64)
        saved = aligned((state_shape[0], padded)) if state is None else np.ascontiguousarray(pad(state))
        results = aligned((len(self.step.outputs), steps, padded))
        arguments = Arguments(sizes, saved, results, family, *arrays)
        self._function(tuple(arrivals), width)(arguments.address)
        return dict(zip(self.step.outputs, results[:, :, :lanes], strict=True)), saved[:, :lanes]

    def _function(self, arrivals: tuple[Arrival, ...], width: int) -> Any:
        key = arrivals, width
        if key not in self._functions:
            emit = functools.partial(self._emit, arrivals=arrivals, width=width)
            self._functions[key] = _CALL(function_address(("forward", self.step.identity(), key), emit))
        return self._functions[key]

    def _emit(self, name: str, arrivals: tuple[Arrival, ...], width: int) -> str:
        step = self.step
        code = Lanes(name, arguments=1, width=width)
        builder = code.builder
        # Both tables are as `__call__` lays them out: four entries, then one for each input.
        (arguments,) = code.function.args
        entries = range(4 + len(self.inputs))
        sizes, saved, results, family, *arrays = (code.array(arguments, each) for each in entries)
        steps, lanes, resume, families, *strides = (code.load(sizes, each, INDEX) for each in entries)
        has_families = any(one_value_for == "family" for one_value_for, _ in arrivals)

        with code.loop(builder.sdiv(lanes, INDEX(width))) as group:
            lane = code.index((group, width))
            loads: dict[str, Any] = {
                "all": code.load_shared,
                "lane": lambda array, row: code.load(array, code.index(row, lane)),
                "family": code.gatherer(family, lane, families) if has_families else None,
            }

            def loaded(time: Any, changing: bool) -> dict[ex.Expr, Any]:
                return {
                    ex.symbol(name): loads[one_value_for](array, (time, stride))
                    for name, array, stride, (one_value_for, changes) in zip(
                        self.inputs, arrays, strides, arrivals, strict=True
                    )
                    if changes == changing
                }

            steady = loaded(0, changing=False)
            cells = [list(map(ex.symbol, bank)) for bank in step.memory.banks]
            banks = Banks(code, step.memory, cells, saved, code.index((len(step.start), lanes), lane), stride=lanes)
            places = {
                ex.symbol(name): code.index((row, lanes), lane)
                for row, name in enumerate(step.start)
                if ex.symbol(name) not in banks.cells
            }
            state = {node: code.variable(code.load(saved, place)) for node, place in places.items()}
            with builder.if_then(builder.icmp_signed("==", resume, INDEX(0))):
                first = code.evaluate((step.start[node.detail] for node in state), steady | loaded(0, changing=True))
                for value, variable in zip(first, state.values(), strict=True):
                    builder.store(value, variable)
                banks.clear()
            with code.loop(steps) as time:
                known = steady | loaded(time, changing=True)
                slots = banks.places(known)
                known |= {node: builder.load(variable) for node, variable in state.items()} | banks.load(slots)
                for row, value in enumerate(code.evaluate(step.outputs.values(), known)):
                    code.store(value, results, code.index((row, steps, lanes), (time, lanes), lane))
                following = {ex.symbol(name): code.evaluate([step.following[name]], known)[0] for name in step.start}
                for node, variable in state.items():
                    builder.store(following[node], variable)
                banks.store(following, slots)
            for node, variable in state.items():
                code.store(builder.load(variable), saved, places[node])
        return code.finish()
