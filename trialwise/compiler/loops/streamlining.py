"""A plan made quicker for a sampler, which will run it thousands of times on one table.

Its sums are factored, and whatever the table alone decides, such as the last choice, becomes a column that is
computed once. Only single precision is treated so: double stays the plain reference that it is checked against.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import ONE, ZERO, Expr
from trialwise.compiler.factoring import factored
from trialwise.compiler.loops.differentiation import Plan, plan_gradient
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.loops.packing import Packing
from trialwise.compiler.step import Step

IS_FIRST = "is the first step"
STEPS_AT_ONCE = 4096  # of the columns, which are doubles until they are stored


@dataclass(frozen=True)
class Columns:
    """The outputs of `step` are new columns that a plan reads. Its `masks` are 0 or 1."""

    step: Step
    masks: frozenset[str]

    def computed(self, packing: Packing, given: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        """From the table's own columns, which are `given` by name. All have the shape (steps, lanes)."""
        forward = Forward(self.step.restarting(ex.symbol(IS_FIRST)))
        steps, lanes = packing.rows.shape
        is_first = np.isin(np.arange(steps), packing.steps_before)[:, None]
        inputs = {name: is_first if name == IS_FIRST else given(name) for name in forward.inputs}
        kinds = {name: np.int8 if name in self.masks else np.float32 for name in self.step.outputs}
        columns = {name: np.empty((steps, lanes), kind) for name, kind in kinds.items()}
        state = None
        for top in range(0, steps, STEPS_AT_ONCE):
            end = min(top + STEPS_AT_ONCE, steps)
            outputs, state = forward({name: each[top:end] for name, each in inputs.items()}, end - top, lanes, state)
            for name, values in outputs.items():
                columns[name][top:end] = values
        return columns


def streamlined(
    step: Step, parameters: Sequence[str], by_trial: Sequence[str], table: Collection[str]
) -> tuple[Plan, Columns]:
    """`table` names the inputs that are columns, and `by_trial` the parameters that change from step to step."""
    remembered = _remembered(step, table)
    known = {*table, *remembered}
    steady = set(step.inputs()) - known - set(by_trial)
    rest = replace(step, start=_without(step.start, remembered), following=_without(step.following, remembered))
    plan = plan_gradient(rest, parameters, [*by_trial, *known], split=False)

    hoisted: list[Expr] = []
    taped = {node: ex.symbol(f"taped {number}") for number, node in enumerate(plan.tape)}
    loops = []
    for loop in plan.loops:
        wanted = plan.computed_in(loop)
        roots = factored(_replaced(wanted, {node: taped[node] for node in loop.reads}), known, steady)
        settled = ex.computed_from(roots, known)
        frontier = [node for node in ex.in_order(roots, settled) if node in settled]
        own = [node for node in frontier if node.args or node.detail in remembered]
        hoisted += own
        new = dict(zip(wanted, _replaced(roots, {node: _from_column(node) for node in own}), strict=True))
        following = {state: new[value] for state, value in loop.following.items()}
        writes = {taped[node]: new[value] for node, value in loop.writes.items()}
        loops.append(replace(loop, following=following, reads=[taped[node] for node in loop.reads], writes=writes))

    # The sums belong to the last loop.
    of_step = {parameter: new[value] for parameter, value in plan.derivatives.of_step.items()}
    derivatives = replace(plan.derivatives, of_step=of_step)
    plan = replace(plan, loops=loops, plain=new[plan.plain], factor=new[plan.factor], derivatives=derivatives)
    masks = {_column(node): ex.apply("select", node, ONE, ZERO) for node in hoisted if ex.is_comparison(node)}
    outputs = {_column(node): node for node in hoisted} | masks
    return plan, Columns(replace(step, outputs=outputs).keeping(outputs), frozenset(masks))


def _column(node: Expr) -> str:
    return f"column of {node.key.hex()}"


def _from_column(node: Expr) -> Expr:
    column = ex.symbol(_column(node))
    return ex.less(0, column).args[0] if ex.is_comparison(node) else column


def _replaced(roots: list[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    return list(map(ex.replaced(roots, replacements).__getitem__, roots))


def _without(named: Mapping[str, Expr], names: Collection[str]) -> dict[str, Expr]:
    return {name: value for name, value in named.items() if name not in names}


def _remembered(step: Step, table: Collection[str]) -> set[str]:
    """The state that follows from the table alone."""
    needs = {name: ex.symbols_in([step.start[name], step.following[name]]) for name in step.start}
    names = needs.keys() - {cell for bank in step.memory.banks for cell in bank}
    while moved := {name for name in names if not needs[name] <= {*table, *names}}:
        names -= moved
    return names
