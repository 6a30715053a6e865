import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import whole_number
from trialwise.models.inputs import Number, Played
from trialwise.models.learners.deciding.base import AmountDecider, against_the_rest, choice_curve, unit_of
from trialwise.models.learners.options import one_of
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks.base import Replay, Task, design_table
from trialwise.parameters.declarations import Parameter, Positive
from trialwise.parameters.priors import Prior

FORMS = {"hyperbolic": lambda wait: 1 / (1 + wait), "exponential": lambda wait: pt.exp(-wait)}


class Discounting(AmountDecider):
    """Values an amount the less, the longer it is delayed."""

    name = "discounting"
    equations = """
        preference = beta·amount/(1 + discount_rate·delay)
        or with form="exponential", beta·amount·exp(−discount_rate·delay)
    """
    source = "Mazur (1987), in Quantitative Analyses of Behavior 5:55; Samuelson (1937), Rev. Economic Studies 4:155"
    conventions = (
        "Amounts are divided by the table's largest absolute amount. discount_rate is in the table's own unit of "
        "delay, and its prior is centred on 1/typical_delay, which by default is about the mean of the delays above 0."
    )
    defaults = {"form": "hyperbolic", "typical_delay": None}
    usual_task = "delays"
    varied = "delay"

    amount = Number("what the arm pays", per_arm=True)
    delay = Number("how long until it pays", per_arm=True, default=0, lower=0)

    beta = Positive("inverse temperature: how much discounted value drives choice", "LogNormal(2.5, 1.5)")

    def typical_delay(self, trials: Trials | None) -> float:
        delays = np.empty(0) if trials is None else self.shown("delay", trials)
        return unit_of(delays[delays > 0], self.options["typical_delay"], "typical_delay")

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        one_of(self, "form", FORMS)
        prior = Prior.of("LogNormal", 0.0 - math.log(self.typical_delay(trials)), 2)
        return {"discount_rate": Positive("how fast value falls with delay", prior), **super().own_parameters(trials)}

    def for_table(self, trials: Trials) -> Any:
        return super().for_table(trials).settled(typical_delay=self.typical_delay(trials))

    def worth(self, p: Values) -> Any:
        return self.utility(p.amount, p) * FORMS[self.options["form"]](p.discount_rate * p.delay)

    def report(self, state: State, p: Values) -> dict[str, Any]:
        return {"value": self.worth(p)}

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        delay = self.shown("delay", trials)
        latest = delay.argmax(axis=1)
        for name, values in (("delay", delay), ("amount", self.shown("amount", trials))):
            own, largest_other = against_the_rest(values, latest)
            curve = choice_curve(trials, played, own - largest_other, latest)
            yield Statistic(f"waiting by {name}", f"extra {name}", "P(later option)", *curve)


def delays(trials: int = 200, sessions: int = 1, seed: int = 0) -> Task:
    """A smaller amount now, or a larger one in 1 to 180 days.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and how many sessions.
    seed : int
        Of the amounts and delays.

    Returns
    -------
    Task
        With the arms "now" and "wait". It pays no reward.

    Examples
    --------
    >>> table = tw.model("discounting").simulate(tw.tasks.delays(), discount_rate=0.02, beta=15)
    """
    rng = np.random.default_rng(seed)
    size = whole_number("trials", trials, 1) * whole_number("sessions", sessions, 1)
    later = rng.integers(20, 101, size)
    columns = {
        "amount_now": (later * rng.uniform(0.05, 1, size)).round(2),
        "amount_wait": later,
        "delay_wait": rng.choice([1, 7, 14, 30, 60, 90, 180], size),
    }
    return Replay(design_table(("now", "wait"), trials, sessions, columns, pays=False))
