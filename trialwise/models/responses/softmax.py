"""The default response."""

from typing import Any

import pytensor.tensor as pt

from trialwise.compiler import expression as ex
from trialwise.compiler.tracing.lowering import on_expressions
from trialwise.models.responses import choice_rule
from trialwise.models.responses.base import Response
from trialwise.models.state import State, Values
from trialwise.parameters.declarations import Rate


class Softmax(Response):
    """P(arm) = lapse/arms + (1 − lapse)·softmax(logits).

    It runs on every trial of every fit, so it is written on the compiler's own expressions, with the fewest
    exponentials that stay in range.
    """

    integrates_walks = True
    has_grid = True
    reads_available = True

    lapse = Rate("share of choices made at random", "LogitNormal(-3, 1.2)", fixed=0.0)

    def probabilities(self, logits: Any, p: Values) -> Any:
        return _if_available(on_expressions(choice_rule.all_probabilities, logits, *_lapse(p), shape=(p.arms,)), p)

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        leads = on_expressions(choice_rule.leads, logits, p.chosen_arm, shape=(p.arms - 1,))
        return on_expressions(choice_rule.log_probability, leads, *_lapse(p))

    def density(self, logits: Any, p: Values, chosen: Any) -> Any:
        leads = on_expressions(choice_rule.leads, logits, p.chosen_arm, shape=(p.arms - 1,))
        return on_expressions(choice_rule.probability, leads, *_lapse(p))

    def averaged(self, logits: Any, spread: Any, p: Values, chosen: Any) -> State:
        def of_choice(logits: Any, spread: Any, arm: Any, *lapse: Any) -> list[ex.Expr]:
            return choice_rule.averaged_as_block(*_leads(logits, spread, arm), *lapse)

        found = on_expressions(of_choice, logits, spread, p.chosen_arm, *_lapse(p), shape=(3,))
        return State(log_density=found[0], mean=found[1], variance=found[2])

    def averaged_probabilities(self, logits: Any, spread: Any, p: Values) -> Any:
        def of_each_arm(logits: Any, spread: Any, *lapse: Any) -> list[ex.Expr]:
            return [ex.exp(choice_rule.averaged(*_leads(logits, spread, arm), *lapse)[0]) for arm in range(p.arms)]

        return _if_available(on_expressions(of_each_arm, logits, spread, *_lapse(p), shape=(p.arms,)), p)


def _lapse(p: Values) -> tuple[Any, ...]:
    """The lapse, and where options are on offer the number of arms that share it."""
    return (p.lapse, pt.maximum(p.available.sum(), 1)) if p.has_offers else (p.lapse,)


def _if_available(probabilities: Any, p: Values) -> Any:
    return pt.switch(p.available, probabilities, 0) if p.has_offers else probabilities


def _leads(logits: Any, spread: Any, chosen: Any) -> tuple[list[ex.Expr], list[ex.Expr]]:
    return choice_rule.leads(logits, ex.wrap(chosen)), choice_rule.leads(spread, ex.wrap(chosen))
