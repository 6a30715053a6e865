import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, whole_number
from trialwise.models.inputs import Input, Number, Played
from trialwise.models.learners.deciding.base import Decider, choice_curve, unit_of
from trialwise.models.learners.deciding.side_lapses import SideLapses
from trialwise.models.learners.options import listed
from trialwise.models.stage import Stage
from trialwise.models.state import State, Values
from trialwise.models.statistics import Statistic
from trialwise.models.tasks.base import Replay, Task, design_table
from trialwise.parameters.declarations import Parameter, Positive, Real
from trialwise.parameters.priors import Prior

OWN_NAMES = {"choice", "weight", "bias", "stickiness", "lapse", "arms", "covariates"}


class Psychometric(Decider):
    """A logistic curve of the stimuli, with a lapse for each side, or with weights that drift."""

    name = "psychometric"
    equations = """
        preference for the second arm = Σ weight[covariate]·covariate
        P(arm) = lapse[arm]/2 + (1 − the mean lapse)·softmax(logits)
    """
    source = "Wichmann & Hill (2001), Perception & Psychophysics 63:1293; Roy et al. (2021), Neuron 109:597"
    conventions = (
        "Weights are in the covariates' own units, and their priors are scaled by typical_sizes: by default about each "
        'covariate\'s mean distance from its mean. With drifting=["weight", "bias"] each has its own walk, which runs '
        "on through a subject's sessions; there is then one lapse, fixed at 0."
    )
    defaults = {"covariates": ("stimulus",), "typical_sizes": None, "carry_over": True}
    usual_task = "psychometric"
    two_arms = True
    linear_weights = ("weight",)

    def __init__(self, **settings: Any) -> None:
        options = self.default_options() | settings
        covariates = settings["covariates"] = tuple(map(str, listed(options["covariates"])))
        if not covariates or len({*covariates} - OWN_NAMES) < len(covariates):
            raise InputError(
                f"{self.name}: covariates takes one or more different columns, none of them called "
                f"{', '.join(sorted(OWN_NAMES))}; got {list(covariates)}."
            )
        drifting = listed(options["drifting"])
        weights = [f"weight[{name}]" for name in covariates]
        settings["drifting"] = [each for name in drifting for each in (weights if name == "weight" else [name])]
        # Walks are integrated out under the plain softmax, and other responses have their own lapse.
        if options["response"] == "softmax" and not drifting:
            self.stages = (Stage(response=SideLapses()),)
        super().__init__(**settings)

    def own_inputs(self) -> dict[str, Input]:
        return {name: Number("a covariate") for name in self.options["covariates"]} | super().own_inputs()

    def columns(self, trials: Trials) -> Mapping[str, Any]:
        # As a computed column, a covariate such as the last choice is kept from being replayed in a simulation.
        return {"covariates": np.nan_to_num([self.shown(name, trials) for name in self.options["covariates"]]).T}

    def typical_size(self, name: str, trials: Trials | None) -> float:
        values = np.empty(0) if trials is None else self.shown(name, trials)[trials.choice >= 0]
        sizes = abs(values - values.mean()) if len(values) else values
        return unit_of(sizes, (self.options["typical_sizes"] or {}).get(name), f"typical_sizes[{name!r}]")

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        sizes = {f"weight[{name}]": self.typical_size(name, trials) for name in self.options["covariates"]}
        own = {
            name: Real("log-odds of the second arm for a unit of the covariate", Prior.of("Normal", 0, 3 / size))
            for name, size in sizes.items()
        }
        own |= super().own_parameters(trials)
        # Training takes thousands of trials, so these steps are far smaller than a learner's.
        for name, size in (sizes | {"bias": 1.0}).items():
            if name in self.options["drifting"]:
                prior = Prior.of("LogNormal", math.log(0.01 / size), 1.5)
                own[self._sd_name(name)] = Positive(f"sd of {name}'s step a trial", prior)
        return own

    def suits(self, trials: Trials) -> bool:
        return all(trials.has(name) and trials.column(name).dtype.kind in "biuf" for name in self.options["covariates"])

    def for_table(self, trials: Trials) -> Any:
        model = super().for_table(trials)
        sizes = {name: self.typical_size(name, trials) for name in self.options["covariates"]}
        return model.settled(typical_sizes=sizes, reward_scale=1.0)

    def sequences(self, trials: Trials) -> Sequences:
        return trials.sequences(bool(self.options["carry_over"] and self.options["drifting"]))

    def preference(self, state: State, p: Values) -> Any:
        return pt.stack([0.0, (p.weight * p.covariates).sum()])

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        yield from super().statistics(trials, played)
        for name in self.options["covariates"]:
            curve = choice_curve(trials, played, self.shown(name, trials), 1)
            yield Statistic(f"psychometric curve of {name}", name, f"P({trials.arms[1]})", *curve)


def psychometric(
    trials: int = 1000,
    sessions: int = 1,
    covariates: Sequence[str] = ("stimulus",),
    levels: Sequence[float] = (-4, -2, -1, -0.5, 0, 0.5, 1, 2, 4),
    seed: int = 0,
) -> Task:
    """The method of constant stimuli: each covariate takes one of its levels at random.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and how many sessions.
    covariates : list of str
        The columns to draw.
    levels : list of float
    seed : int

    Returns
    -------
    Task
        With the arms "left" and "right". It pays no reward.

    Examples
    --------
    >>> table = tw.model("psychometric").simulate(tw.tasks.psychometric(), weight=1.5, bias=0.3, lapse=[0.1, 0.02])
    """
    if not (np.size(levels) and np.asarray(levels).dtype.kind in "biuf"):
        raise InputError(f"levels must be a list of numbers; got {levels!r}.")
    rng = np.random.default_rng(seed)
    size = whole_number("trials", trials, 1) * whole_number("sessions", sessions, 1)
    columns = {name: rng.choice(np.array(levels, float), size) for name in listed(covariates)}
    return Replay(design_table(("left", "right"), trials, sessions, columns, pays=False))
