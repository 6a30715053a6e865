"""The default response."""

from typing import Any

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

    lapse = Rate("share of choices made at random", "LogitNormal(-3, 1.2)", fixed=0.0)

    def probabilities(self, logits: Any, p: Values) -> Any:
        return on_expressions(choice_rule.all_probabilities, logits, p.lapse, shape=(p.arms,))

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        leads = on_expressions(choice_rule.leads, logits, p.chosen_arm, shape=(p.arms - 1,))
        return on_expressions(choice_rule.log_probability, leads, p.lapse)

    def density(self, logits: Any, p: Values, chosen: Any) -> Any:
        leads = on_expressions(choice_rule.leads, logits, p.chosen_arm, shape=(p.arms - 1,))
        return on_expressions(choice_rule.probability, leads, p.lapse)

    def averaged(self, logits: Any, spread: Any, p: Values, chosen: Any) -> State:
        found = on_expressions(_averaged, logits, spread, p.chosen_arm, p.lapse, shape=(3,))
        return State(log_density=found[0], mean=found[1], variance=found[2])

    def averaged_probabilities(self, logits: Any, spread: Any, p: Values) -> Any:
        def of_each_arm(logits: Any, spread: Any, lapse: Any) -> list[ex.Expr]:
            return [ex.exp(_averaged(logits, spread, ex.wrap(arm), lapse)[0]) for arm in range(p.arms)]

        return on_expressions(of_each_arm, logits, spread, p.lapse, shape=(p.arms,))


def _averaged(logits: Any, spread: Any, chosen: Any, lapse: Any) -> list[ex.Expr]:
    return list(choice_rule.averaged(choice_rule.leads(logits, chosen), choice_rule.leads(spread, chosen), lapse))
