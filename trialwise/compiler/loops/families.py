"""Run a step over lanes that come in families, computing what a family has in common once.

Resampled particles are such lanes: copies hold the same parameters, and so the same beliefs, and differ only in
their random walks.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.step import Step


class Families:
    """`own` names the inputs that differ within a family, and `inherited` those that differ only between families.

    `common` is run with a lane a family, and hands each step's values to `own`, which has a lane a member.
    """

    def __init__(self, step: Step, own: Collection[str], inherited: Collection[str]) -> None:
        everything = [*step.following.values(), *step.outputs.values()]
        differing = set(map(ex.symbol, own))
        while True:
            apart = ex.reached(everything, differing)
            found = {ex.symbol(name) for name, value in step.following.items() if value in apart} - differing
            if not found:
                break
            differing |= found
        personal = [name for name in step.start if ex.symbol(name) in differing]
        shared = [name for name in step.start if name not in personal]
        # A comparison is no number that could be handed over, so its operands stand in for it.
        ready = {n for n in ex.reached(everything, set(map(ex.symbol, shared))) - apart if not ex.is_comparison(n)}
        roots = [*(step.following[name] for name in personal), *step.outputs.values()]
        handed = {f"handed {i}": n for i, n in enumerate(n for n in ex.in_order(roots, ready) if n in ready)}
        self.common = Forward(_part(step, shared, handed))
        rest = _part(step, personal, step.outputs)
        self.own = Forward(
            rest.replacing({node: ex.symbol(name) for name, node in handed.items()}), {*inherited, *handed}
        )

    def __call__(
        self, inputs: Mapping[str, Any], steps: int, family: np.ndarray, common: np.ndarray, own: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The outputs. The two states, (names, families) and (names, members), are carried on in place.

        `family` numbers each member's from 0, rising by 0 or 1. Both counts must be multiples of the lanes' width.
        """
        handed = self.common(inputs, steps, common.shape[1], common)[0]
        return self.own({**inputs, **handed}, steps, len(family), own, family)[0] if len(own) else {}


def _part(step: Step, state: list[str], outputs: Mapping[str, ex.Expr]) -> Step:
    """It needs no start, since its state is always given."""
    return Step(dict.fromkeys(state, ex.ZERO), {name: step.following[name] for name in state}, outputs)
