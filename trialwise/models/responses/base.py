"""What every response offers: its parameters, log density, sampler and checks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.models.inputs import Input, Played
from trialwise.models.state import Noise, State, Values, attributes_of
from trialwise.models.statistics import Statistic
from trialwise.parameters.declarations import Parameter, Real

CHOICE_RULE = ("stickiness", "bias", "lapse")  # a learner may redeclare these, and they are 0 unless given
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


class Response:
    """How each arm's worth becomes what was measured. Any learner takes one as `response=`.

    Declare parameters as class attributes, and with `tw.Number` whatever is measured beside the choice. For choices
    alone, write `probabilities`. With a measure, also write `log_density` and `sample`. All are in PyTensor
    arithmetic, and `logits` is the learner's preference with stickiness and bias added.

    Examples
    --------
    >>> class Greedy(tw.Response):
    ...     epsilon = tw.Rate("share of choices made at random")
    ...
    ...     def probabilities(self, logits, p):
    ...         best = logits >= logits.max()
    ...         return p.epsilon / p.arms + (1 - p.epsilon) * best / best.sum()
    >>> model = tw.model("q-learning", response=Greedy)
    """

    description: str = ""  # its rule, in a sentence or two for the methods; by default the docstring's first paragraph
    defaults: ClassVar[dict[str, Any]] = {}  # its options, which are given to the model
    two_arms: ClassVar[bool] = False
    for_more_arms: ClassVar[str] = "Use response='softmax'."  # the way out, where `two_arms` refuses a table
    has_choice: ClassVar[bool] = True  # if not, `logits` is the learner's prediction, and only measures are scored
    reads_available: ClassVar[bool] = False  # whether it gives an arm that is not available no probability at all
    integrates_walks: ClassVar[bool] = False  # whether it has `averaged`, by which a linear walk is integrated out
    has_grid: ClassVar[bool] = False  # whether it is the softmax, under which one such walk is filtered exactly
    unless_given: ClassVar[Mapping[str, float]] = {}  # for free parameters that a caller who gives values leaves out

    stickiness = Real("pull toward the last choice")
    bias = Real("pull toward an arm, against the first")

    def __init__(self, **options: Any) -> None:
        self.options = self.defaults | options

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        return attributes_of(self, Parameter)

    def measures(self) -> dict[str, Input]:
        return attributes_of(self, Input)

    def from_table(self, trials: Trials, inputs: Mapping[str, Input]) -> Mapping[str, float]:
        """Values for options that the user left at None. A fit keeps them, and the step sees each as `p.NAME`."""
        return {}

    def censors(self) -> bool:
        """Whether a trial with no choice is scored, by `log_missed`. Then `sample` may give a choice of -1."""
        return False

    def log_missed(self, logits: Any, p: Values) -> Any:
        """The log probability that no choice is made."""
        raise InputError(f"{type(self).__name__} censors, so it must define log_missed(self, logits, p).")

    def logits(self, preference: Any, p: Values) -> Any:
        repeats = pt.eq(p.last_choice, np.arange(p.arms))
        return preference + p.stickiness * repeats + pt.concatenate([[0.0], pt.atleast_1d(p.bias)])

    def probabilities(self, logits: Any, p: Values) -> Any:
        """Of each arm, whatever else is measured."""
        raise InputError(f"{type(self).__name__} is incomplete. Define probabilities(self, logits, p).")

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        """Of the choice, which is 1 for its arm and 0 for the others, together with the measures in `p`."""
        self._refuse_measures("log_density(self, logits, p, chosen)")
        return pt.log((chosen * self.probabilities(logits, p)).sum())

    def density(self, logits: Any, p: Values, chosen: Any) -> Any:
        """For mixtures and particle filters. Override it only where it is cheaper than its log."""
        return pt.exp(self.log_density(logits, p, chosen))

    def sample(self, logits: Any, p: Values, noise: Noise) -> State:
        """The arm's index as `choice`, and each measure under its name."""
        self._refuse_measures("sample(self, logits, p, noise)")
        return State(choice=noise.category(self.probabilities(logits, p)))

    def averaged(self, logits: Any, spread: Any, p: Values, chosen: Any) -> State:
        """With logits + spread × z, for standard Normal z: the `log_density`, and z's `mean` and `variance` given it.

        It also covers a trial with an empty measure, and a censored one, where `chosen` is all 0.
        """
        raise InputError(f"{type(self).__name__} integrates walks, so it must define averaged.")

    def averaged_probabilities(self, logits: Any, spread: Any, p: Values) -> Any:
        """Of each arm, over the same z."""
        raise InputError(f"{type(self).__name__} integrates walks, so it must define averaged_probabilities.")

    def _refuse_measures(self, method: str) -> None:
        if measures := self.measures():
            raise InputError(f"{type(self).__name__} measures {', '.join(measures)}, so it must define {method}.")

    def statistics(self, trials: Trials, played: Played) -> Iterator[Statistic]:
        """For predictive checks. By default, the quantiles of each measure for each choice."""
        counted = ~trials.forced[:, None]
        for name in self.measures():
            for index, arm in enumerate(trials.arms):
                own = np.where(counted & (played["choice"] == index), played[name], np.nan)
                yield Statistic(f"{name} when choosing {arm}", "quantile", name, QUANTILES, quantiles(own))

    def statistics_by(self, trials: Trials, played: Played, columns: Sequence[str]) -> Iterator[Statistic]:
        """Further checks, by the table's columns that the model's formulas name."""
        return iter(())


def quantiles(values: np.ndarray) -> np.ndarray:
    """(players, quantiles), from (rows, players) with gaps. NaN for a player who has no value."""
    known = [column[~np.isnan(column)] for column in values.T]
    return np.array([np.quantile(each, QUANTILES) if len(each) else np.full(len(QUANTILES), np.nan) for each in known])
