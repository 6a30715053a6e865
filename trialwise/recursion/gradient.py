"""A step's summed output and its gradient, over many sequences at once.

The forward loop keeps the state, and what else is dear to compute twice. The backward loop does the rest.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from trialwise.data import Sequences
from trialwise.recursion import expression as ex
from trialwise.recursion.derivatives import depending_on, pull_back
from trialwise.recursion.expression import ONE, ZERO, Expr
from trialwise.recursion.lanes import INDEX, Lanes
from trialwise.recursion.likelihood import Likelihood, Slots
from trialwise.recursion.machine import function_address
from trialwise.recursion.native import Arguments
from trialwise.recursion.step import Step

DEAR = ("exp", "log", "reciprocal", "sqrt", "library", "block")
PRESENT = "step is present"
# The running product goes into the total when a lane leaves this range, well before it could overflow.
LIMITS = ((">", 1e60), ("<", 1e-60))


@dataclass(frozen=True)
class _Inputs:
    """The names of a step's inputs, by how they arrive."""

    by_sequence: tuple[str, ...]
    by_trial: tuple[str, ...]
    codes: tuple[str, ...]
    floats: tuple[str, ...]
    constants: tuple[str, ...]


class Gradient:
    """The sum of a step's one output over each sequence."""

    def __init__(self, step: Step) -> None:
        self.step, self.inputs = step, step.inputs()
        self._plans: dict[_Inputs, _Plan] = {}

    def bind(
        self, sequences: Sequences, data: Mapping[str, Any], free: Sequence[str], per_trial: Collection[str]
    ) -> Likelihood:
        """`data` has a number, or one value a table row, for each input that is not `free`."""
        used = {name: np.asarray(data[name]) for name in self.inputs if name not in free}
        inputs = _Inputs(
            by_sequence=tuple(name for name in free if name not in per_trial),
            by_trial=tuple(name for name in free if name in per_trial),
            codes=(PRESENT, *(name for name, each in used.items() if each.ndim and each.itemsize == 1)),
            floats=tuple(name for name, each in used.items() if each.ndim and each.itemsize > 1),
            constants=tuple(name for name, each in used.items() if not each.ndim),
        )
        if inputs not in self._plans:
            self._plans[inputs] = _Plan(self.step, inputs)
        return _lay_out(self._plans[inputs], sequences, used, free)


def _lay_out(plan: "_Plan", sequences: Sequences, used: Mapping[str, np.ndarray], free: Sequence[str]) -> Likelihood:
    inputs, longest_first = plan.inputs, np.argsort(-sequences.lengths, kind="stable")
    width = _width(sequences.lengths[longest_first])
    identity = "gradient", plan.step.identity(), inputs, width
    function = function_address(identity, functools.partial(_emit, plan, width))

    # Sequences of like length share a group. A lane past its sequence's end repeats the last row, masked.
    lanes = np.arange(-(-len(sequences) // width) * width).reshape(-1, width)
    members = longest_first[np.minimum(lanes, len(sequences) - 1)]
    steps = sequences.lengths[members[:, 0]].astype(np.int64)
    group = np.repeat(np.arange(len(steps)), steps)
    time = (np.arange(len(group)) - (np.cumsum(steps) - steps)[group])[:, None]
    lengths = sequences.lengths[members][group]
    rows = sequences.rows[sequences.starts[members][group] + np.minimum(time, lengths - 1)]
    present = (time < lengths) & (lanes < len(sequences))[group]

    def packed(names: Sequence[str], dtype: Any) -> np.ndarray:
        array = np.empty((len(rows), len(names), width), dtype)
        for position, name in enumerate(names):
            array[:, position] = present if name == PRESENT else used[name][rows]
        return array

    slots, size = {}, 0
    for names, own_rows in ((inputs.by_sequence, sequences.first_rows[members]), (inputs.by_trial, rows)):
        positions = size + np.arange(own_rows.size * len(names)).reshape(len(own_rows), len(names), width)
        slots |= {name: Slots(positions[:, index].ravel(), own_rows.ravel()) for index, name in enumerate(names)}
        size += positions.size
    constants = np.array([used[name] for name in inputs.constants], dtype=float)
    return Likelihood(
        function,
        Arguments(steps, packed(inputs.codes, np.int8), packed(inputs.floats, float), constants),
        {name: slots[name] for name in free},
        total_rows=sequences.first_rows[members].ravel(),
        scratch=int(steps[0]) * len(plan.tape) * width,
    )


def _width(lengths: np.ndarray) -> int:
    """The fastest number of lanes for these lengths, longest first. Costs are relative, for one step of a group."""
    costs = {1: 0.9, 8: 1.0, 16: 1.7}
    return min(costs, key=lambda width: costs[width] * lengths[::width].sum())


class _Plan:
    """The expressions of the two loops."""

    def __init__(self, step: Step, inputs: _Inputs) -> None:
        self.step, self.inputs = step, inputs
        present = ex.symbol(PRESENT)
        (output,) = step.outputs.values()
        score = ex.select(present, output, 0)
        self.plain, self.factor = _split_logs(score)
        parameters = [ex.symbol(name) for name in (*inputs.by_sequence, *inputs.by_trial)]
        self.active: list[str] = []  # the state that moves with a parameter
        while True:
            moving = depending_on(
                [*step.start.values(), *step.following.values()], [*parameters, *map(ex.symbol, self.active)]
            )
            found = [name for name in step.start if step.start[name] in moving or step.following[name] in moving]
            if found == self.active:
                break
            self.active = found
        adjoints = [ex.symbol(f"adjoint of {name}") for name in self.active]
        self.adjoints = dict(zip(self.active, adjoints, strict=True))
        later = [(step.following[name], adjoint) for name, adjoint in self.adjoints.items()]
        self.slopes = pull_back([(score, ONE), *later], [*parameters, *map(ex.symbol, self.active)])
        self.start_slopes = pull_back([(step.start[name], each) for name, each in self.adjoints.items()], parameters)
        # Past its end a lane's state stands still, and so stays finite; its adjoints there are zero.
        self.following = {name: ex.select(present, each, ex.symbol(name)) for name, each in step.following.items()}

        changing = set(map(ex.symbol, (*step.start, *inputs.by_trial, *inputs.codes, *inputs.floats)))
        keep = set(map(ex.symbol, step.start))
        for node in ex.in_order(self.following.values()):
            if any(each in changing for each in ex.operands(node)):
                changing.add(node)
                if node.op in DEAR:
                    keep.update(node.args[::2] if node.op == "block" else [node])
        backward = ex.in_order([self.plain, self.factor, *self.slopes.values()], keep)
        self.tape = [node for node in backward if node in keep and node.op != "constant"]


def _split_logs(node: Expr) -> tuple[Expr, Expr]:
    """Write the node as plain − log(factor), so that one log serves a product over many steps."""
    if node.op == "log":
        return ZERO, 1 / node.args[0]
    if node.op == "sloped":
        return _split_logs(node.args[0])
    if node.op == "negate":
        plain, factor = _split_logs(node.args[0])
        return -plain, factor.args[0] if factor.op == "reciprocal" else 1 / factor
    if node.op in ("add", "select"):
        (plain, factor), (other_plain, other_factor) = map(_split_logs, node.args[-2:])
        if node.op == "add":
            return plain + other_plain, factor * other_factor
        taken = ex.apply("select", node.args[0], 1, 0)
        return ex.select(taken, plain, other_plain), ex.select(taken, factor, other_factor)
    return node, ONE


def _emit(plan: _Plan, width: int, name: str) -> str:
    code, inputs, step = Lanes(name, 5, width), plan.inputs, plan.step
    builder = code.builder
    values, gradient, totals, table, tape = code.function.args
    lengths, codes, floats, constants = (code.array(table, position) for position in range(4))
    groups = code.load(table, 1, INDEX)
    shared = {ex.symbol(name): code.load_shared(constants, index) for index, name in enumerate(inputs.constants)}
    trial_values = code.index((groups, len(inputs.by_sequence), width))
    done = code.variable(INDEX(0))

    def places(row: Any, items: Sequence[Any], base: Any = 0) -> list[tuple[Expr, Any]]:
        return [
            (ex.symbol(item) if isinstance(item, str) else item, code.index(base, (row, len(items), width), i * width))
            for i, item in enumerate(items)
        ]

    def add(variable: Any, value: Any) -> None:
        builder.store(builder.fadd(builder.load(variable), value, flags=("contract",)), variable)

    with code.loop(groups) as group:
        steps, first = code.load(lengths, group, INDEX), builder.load(done)
        steady = shared | {each: code.load(values, place) for each, place in places(group, inputs.by_sequence)}

        def inputs_at(time: Any) -> dict[Expr, Any]:
            row = code.index(first, time)
            return (
                steady
                | {each: code.load(values, place) for each, place in places(row, inputs.by_trial, trial_values)}
                | {each: code.load_bytes(codes, place) for each, place in places(row, inputs.codes)}
                | {each: code.load(floats, place) for each, place in places(row, inputs.floats)}
            )

        state = dict(zip(step.start, map(code.variable, code.evaluate(step.start.values(), inputs_at(0))), strict=True))
        with code.loop(steps) as time:
            known = inputs_at(time) | {ex.symbol(name): builder.load(each) for name, each in state.items()}
            for node, place in places(time, plan.tape):
                code.store(code.evaluate([node], known)[0], tape, place)
            for each, variable in state.items():
                builder.store(code.evaluate([plan.following[each]], known)[0], variable)

        total, product = code.variable(code.constant(0.0)), code.variable(code.constant(1.0))
        adjoints = {each: code.variable(code.constant(0.0)) for each in plan.active}
        sums = {ex.symbol(each): code.variable(code.constant(0.0)) for each in inputs.by_sequence}

        def with_adjoints(known: dict[Expr, Any]) -> dict[Expr, Any]:
            return known | {plan.adjoints[each]: builder.load(place) for each, place in adjoints.items()}

        def take_log() -> None:
            add(total, builder.fneg(code.log(builder.load(product))))
            builder.store(code.constant(1.0), product)

        with code.loop(steps) as count:
            time = builder.sub(builder.sub(steps, INDEX(1)), count)
            known = with_adjoints(inputs_at(time))
            known |= {node: code.load(tape, place) for node, place in places(time, plan.tape)}
            plain, factor = code.evaluate([plan.plain, plan.factor], known)
            add(total, plain)
            for each, variable in adjoints.items():
                builder.store(code.evaluate([plan.slopes[ex.symbol(each)]], known)[0], variable)
            for node, variable in sums.items():
                add(variable, code.evaluate([plan.slopes[node]], known)[0])
            for node, place in places(code.index(first, time), inputs.by_trial, trial_values):
                code.store(code.evaluate([plan.slopes[node]], known)[0], gradient, place)
            builder.store(grown := builder.fmul(builder.load(product), factor), product)
            extreme = builder.or_(*(builder.fcmp_ordered(test, grown, code.constant(limit)) for test, limit in LIMITS))
            mask = ir.IntType(width)
            with builder.if_then(builder.icmp_unsigned("!=", builder.bitcast(extreme, mask), mask(0)), likely=False):
                take_log()
        take_log()

        known = with_adjoints(inputs_at(0))
        for node, place in [*places(group, inputs.by_sequence), *places(first, inputs.by_trial, trial_values)]:
            so_far = builder.load(sums[node]) if node in sums else code.load(gradient, place)
            code.store(builder.fadd(so_far, code.evaluate([plan.start_slopes[node]], known)[0]), gradient, place)
        code.store(builder.load(total), totals, (group, width))
        builder.store(builder.add(first, steps), done)
    return code.finish()
