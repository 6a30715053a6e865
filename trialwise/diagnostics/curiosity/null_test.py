"""Is the decoded curiosity more than agents without any would show in the same task?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from trialwise.diagnostics.curiosity.decoding import MOST_RUNS, against_simulated, decoder, require_softmax
from trialwise.diagnostics.curiosity.net_curiosity import judged, net_curiosity
from trialwise.errors import InputError, whole_number
from trialwise.inference.fitting import fit as fit_model
from trialwise.models import tasks
from trialwise.models.agent import Agent
from trialwise.models.protocols import WeighsInformation
from trialwise.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURIOSITY = ("info_weight", "drift", "reversion")


@dataclass(frozen=True)
class NullTest:
    statistic: float  # curiosity averaged over trials, then over subjects
    null: np.ndarray  # the same for each run of agents with no curiosity
    null_fit: Fit | None  # where those agents came from
    axis_label = "time-averaged decoded curiosity"
    null_label = "agents with no curiosity"

    @property
    def p_less(self) -> float:
        return float((1 + (self.null <= self.statistic).sum()) / (1 + len(self.null)))

    @property
    def p_greater(self) -> float:
        return float((1 + (self.null >= self.statistic).sum()) / (1 + len(self.null)))

    @property
    def p_two_sided(self) -> float:
        return min(1.0, 2 * min(self.p_less, self.p_greater))

    def __repr__(self) -> str:
        low, high = np.quantile(self.null, [0.025, 0.975])
        text = (
            f"Mean curiosity {self.statistic:.3g}; "
            f"95% of {len(self.null):,} runs with none give {low:.3g} to {high:.3g}.\n"
            f"p = {self.p_two_sided:.3g} two-sided; {self.p_less:.3g} for less, {self.p_greater:.3g} for greater."
            "\nThis is not a test against rivals: forgetting or habit would pass it for curiosity."
        )
        if self.null_fit and not self.null_fit.converged:
            text += "\nThe fit behind the null agents did not converge."
        return text

    def plot(self) -> "Figure":
        from trialwise.diagnostics.style import ACCENT, GREY, LARGE_TYPE, SINGLE_COLUMN, SMALL_TYPE, panels

        figure, ((panel,),) = panels(1, width=SINGLE_COLUMN, height=1.6)
        low, high = np.quantile(self.null, [0.002, 0.998])
        panel.hist(np.clip(self.null, low, high), bins=40, color=GREY, label=self.null_label)
        panel.axvline(self.statistic, color=ACCENT, linewidth=2, label="observed")
        panel.set(xlabel=self.axis_label, ylabel="runs")
        panel.set_title(f"p = {self.p_two_sided:.3g} two-sided, {self.p_less:.3g} for less", fontsize=LARGE_TYPE)
        figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=SMALL_TYPE)
        return figure


@dataclass(frozen=True)
class RivalsTest(NullTest):
    """`statistic` is curiosity net of the rivals. `null` is drawn from its t distribution under no curiosity."""

    result: dict[str, Any]  # as in fit.info["rivals"]
    axis_label = "curiosity net of its rivals"
    null_label = "expected with no curiosity"

    @property
    def survives(self) -> bool:
        return self.result["survives"]

    @property
    def p_less(self) -> float:
        return self.result["p"] / 2 if self.statistic < 0 else 1 - self.result["p"] / 2

    @property
    def p_greater(self) -> float:
        return self.result["p"] / 2 if self.statistic > 0 else 1 - self.result["p"] / 2

    def __repr__(self) -> str:
        return self.result["verdict"]


def check_rivals(fit: Fit) -> None:
    """Test a fit's curiosity against its rivals, and keep the result in `fit.info["rivals"]`.

    Nothing is done for a model with no curiosity, or for a fit that has been tested.

    Raises
    ------
    InputError
        Where the test cannot be run, with the reason.

    Examples
    --------
    >>> check_rivals(fit)  # doctest: +SKIP
    >>> print(fit.info["rivals"]["verdict"])  # doctest: +SKIP
    """
    if "rivals" not in fit.info and _has_curiosity(fit):
        require_softmax(fit, "the test against rivals")
        net = net_curiosity(cast(Agent, fit.model), fit.trials, np.random.default_rng(fit.info["seed"]))
        fit.info["rivals"] = judged(fit, net)


def _has_curiosity(fit: Fit) -> bool:
    if not isinstance(fit.model, WeighsInformation):
        return False
    parameters = fit.model.parameters(fit.trials)
    return not parameters["info_weight"].fixed == parameters["drift"].fixed == 0


def null_test(
    fit: Fit,
    runs: int = 1000,
    seed: int | None = None,
    task: tasks.Task | None = None,
    null_fit: Fit | None = None,
    progress: bool | None = None,
    rivals: bool = True,
) -> NullTest:
    """Ask whether the average curiosity is more than agents with none would show.

    Parameters
    ----------
    fit : Fit
        Of a ReCU model with the softmax response. Any other is refused.
    runs, seed : int
        How many values `.null` holds, and their seed. Against rivals, p and the verdict depend on neither.
    task : Task, optional
        What simulated agents play, where the table has no schedule. The test against rivals needs none.
    null_fit : Fit, optional
        Simulate agents from this fit's posterior, which implies `rivals=False`.
    progress : bool, optional
        Whether to show a bar while agents are simulated.
    rivals : bool
        By default curiosity is estimated beside forgetting, habit and other learners, and the result is kept in
        `fit.info["rivals"]`. False asks the paper's question: agents of the same model with no curiosity, and with
        stickiness and bias free, play the task and are decoded as the animal is. Forgetting fools that test.

    Returns
    -------
    NullTest
        With `statistic`, `null`, `p_less`, `p_greater`, `p_two_sided` and `plot()`; against rivals, `survives` too.

    Examples
    --------
    >>> print(tw.null_test(tw.fit("recu", "rat.csv")))  # doctest: +SKIP
    """
    whole_number("runs", runs, 1, MOST_RUNS)
    rng = np.random.default_rng(seed)
    if rivals and null_fit is None:
        return _against_rivals(fit, runs, rng)
    model = decoder(fit, "the null test")
    task = model.task_on(fit.trials, task)
    shown = progress is not False
    if null_fit is None:
        null_fit = fit_model(_without_curiosity(fit.model), fit.trials, seed=int(rng.integers(2**31)), progress=shown)
    elif not isinstance(null_fit.model, WeighsInformation) or null_fit.trials.fingerprint() != fit.trials.fingerprint():
        raise InputError("null_fit must be a ReCU fit of the same table.")
    require_softmax(null_fit, "the null test")
    made, subject = fit.trials.choice >= 0, fit.trials.subject
    shares = 1 / np.bincount(subject[made])[subject[made]] / len(np.unique(subject[made]))
    observed, null = against_simulated(model, null_fit, task, lambda c, _: shares @ c[made], runs, rng, shown)
    return NullTest(float(observed), null, null_fit)


def _against_rivals(fit: Fit, runs: int, rng: np.random.Generator) -> RivalsTest:
    require_softmax(fit, "the test against rivals")
    if not _has_curiosity(fit):
        raise InputError(f"the null test needs a fit of a ReCU model with curiosity. This {fit.model.name} has none.")
    check_rivals(fit)
    result = fit.info["rivals"]
    error = result["info_weight_error"] * result["estimate"] / result["info_weight"]
    return RivalsTest(result["estimate"], error * rng.standard_t(result["degrees_of_freedom"], runs), None, result)


def _without_curiosity(model: Any) -> Agent:
    def others(names: Any) -> list[str]:
        return [name for name in names if name.partition(":")[0] not in CURIOSITY]

    settings = model.settings()
    return model.with_settings(
        fixed={name: model.fixed[name] for name in others(model.fixed)} | {"info_weight": 0.0, "drift": 0.0},
        free=[*others(model.free), *(name for name in ("stickiness", "bias") if name not in model.fixed)],
        priors={name: model.priors[name] for name in others(model.priors)},
        formulas=[model.formulas[name].text for name in others(model.formulas)],
        drifting=others(settings["drifting"]),
        mean_reverting=settings["mean_reverting"] and bool(others(settings["drifting"])),
    )
