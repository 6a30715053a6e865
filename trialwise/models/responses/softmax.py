"""The default response."""

from typing import Any

from trialwise.compiler.tracing.lowering import on_expressions
from trialwise.models.responses import choice_rule
from trialwise.models.responses.base import Response
from trialwise.models.state import Values
from trialwise.parameters.declarations import Rate


class Softmax(Response):
    """P(arm) = lapse/arms + (1 − lapse)·softmax(logits).

    It runs on every trial of every fit, so it is written on the compiler's own expressions, with the fewest
    exponentials that stay in range.
    """

    integrates_walks = True

    lapse = Rate("share of choices made at random", "LogitNormal(-3, 1.2)", fixed=0.0)

    def probabilities(self, logits: Any, p: Values) -> Any:
        return on_expressions(choice_rule.all_probabilities, logits, p.lapse, shape=(p.arms,))

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        leads = on_expressions(choice_rule.leads, logits, p.chosen_arm, shape=(p.arms - 1,))
        return on_expressions(choice_rule.log_probability, leads, p.lapse)

    def density(self, logits: Any, p: Values, chosen: Any) -> Any:
        leads = on_expressions(choice_rule.leads, logits, p.chosen_arm, shape=(p.arms - 1,))
        return on_expressions(choice_rule.probability, leads, p.lapse)
