from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import whole_number
from trialwise.models.inputs import Number, Played
from trialwise.models.learners.deciding.base import AmountDecider, against_the_rest, choice_curve
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks.base import Replay, Task, design_table
from trialwise.parameters.declarations import Positive


def power(base: Any, exponent: Any) -> Any:
    """For a base of 0 or more, with a gradient at 0 too."""
    return (base > 0) * pt.exp(exponent * pt.log(pt.switch(base > 0, base, 1)))


class Prospect(AmountDecider):
    """Weighs gambles by prospect theory: diminishing utility, and losses that loom larger than gains."""

    name = "prospect"
    equations = """
        preference = beta·(w·u(amount) + (1 − w)·u(otherwise))
        u(x) = x^curvature, or −loss_aversion·(−x)^curvature below 0
        w = exp(−(−ln chance)^distortion)
    """
    source = "Tversky & Kahneman (1992), Journal of Risk and Uncertainty 5:297; Prelec (1998), Econometrica 66:497"
    conventions = "Amounts are divided by the table's largest absolute amount. A loss is a negative amount."
    usual_task = "gambles"
    amounts = ("amount", "otherwise")
    varied = "chance"

    amount = Number("what the arm pays, with its chance", per_arm=True)
    chance = Number("the probability of the amount", per_arm=True, default=1, lower=0, upper=1)
    otherwise = Number("what the arm pays if not the amount", per_arm=True, default=0)

    curvature = Positive("exponent of utility; below 1, risk is shunned in gains", "LogNormal(-0.15, 0.4)")
    loss_aversion = Positive("weight of a loss against an equal gain", "LogNormal(0.4, 0.8)")
    distortion = Positive("below 1, small chances are overweighted", "LogNormal(-0.2, 0.5)", fixed=1.0)
    beta = Positive("inverse temperature: how much utility drives choice", "LogNormal(3, 1.3)")

    def utility(self, amount: Any, p: Values) -> Any:
        return pt.switch(amount < 0, -p.loss_aversion, 1) * power(abs(amount) / p.amount_scale, p.curvature)

    def worth(self, p: Values) -> Any:
        surprise = -pt.log(pt.switch(p.chance > 0, p.chance, 1))
        weight = (p.chance > 0) * pt.exp(-power(surprise, p.distortion))
        return weight * self.utility(p.amount, p) + (1 - weight) * self.utility(p.otherwise, p)

    def report(self, state: State, p: Values) -> dict[str, Any]:
        return {"utility": self.worth(p)}

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        amount, chance, otherwise = (self.shown(name, trials) for name in ("amount", "chance", "otherwise"))
        riskiest = np.argmax(chance * (1 - chance) * (amount - otherwise) ** 2, axis=1)
        own, best_other = against_the_rest(chance * amount + (1 - chance) * otherwise, riskiest)
        may_lose = (np.minimum(amount, otherwise) < 0).any(axis=1)
        for kind, rows in (("gains alone", ~may_lose), ("losses at stake", may_lose)):
            if rows[trials.choice >= 0].any():
                curve = choice_curve(trials, played, np.where(rows, own - best_other, np.nan), riskiest)
                yield Statistic(f"risk taking with {kind}", "lead in expected value", "P(riskier option)", *curve)


def gambles(trials: int = 200, sessions: int = 1, seed: int = 0) -> Task:
    """A sure amount or a gamble: half are a gain or a loss against nothing, and half a gain against a smaller one.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and how many sessions.
    seed : int
        Of the amounts and chances.

    Returns
    -------
    Task
        With the arms "certain" and "gamble". It pays no reward.

    Examples
    --------
    >>> table = tw.model("prospect").simulate(tw.tasks.gambles(), curvature=0.8, loss_aversion=2, beta=20)
    """
    rng = np.random.default_rng(seed)
    size = whole_number("trials", trials, 1) * whole_number("sessions", sessions, 1)
    is_mixed = rng.random(size) < 0.5
    gain = rng.integers(2, 31, size)
    chance = np.where(is_mixed, 0.5, rng.choice([0.1, 0.25, 0.5, 0.75, 0.9], size))
    columns = {
        "amount_certain": np.where(is_mixed, 0, gain * chance ** rng.uniform(0.5, 2, size)).round(2),
        "amount_gamble": gain,
        "chance_gamble": chance,
        "otherwise_gamble": np.where(is_mixed, -gain * rng.uniform(0.15, 1.3, size), 0).round(2),
    }
    return Replay(design_table(("certain", "gamble"), trials, sessions, columns, pays=False))
