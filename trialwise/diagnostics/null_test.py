"""Is the decoded curiosity more than agents without any would show in the same task?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trialwise.diagnostics.decoding import against_simulated, decoder
from trialwise.errors import InputError
from trialwise.inference.fitting import fit as fit_model
from trialwise.inference.progress import watched
from trialwise.inference.result import Fit
from trialwise.models import tasks
from trialwise.models.agents.recu import ReCU

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURIOSITY = ("info_weight", "drift", "reversion")


@dataclass(frozen=True)
class NullTest:
    statistic: float  # curiosity averaged over trials, then over subjects
    null: np.ndarray  # the same for each run of agents with no curiosity
    null_fit: Fit  # where those agents came from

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
        return (
            f"Mean curiosity {self.statistic:.3g}; "
            f"95% of {len(self.null):,} runs with none give {low:.3g} to {high:.3g}.\n"
            f"p = {self.p_two_sided:.3g} two-sided; {self.p_less:.3g} for less, {self.p_greater:.3g} for greater."
            + ("" if self.null_fit.converged else "\nThe fit behind the null agents did not converge.")
        )

    def plot(self) -> "Figure":
        from trialwise.diagnostics.style import ACCENT, GREY, panels

        figure, ((panel,),) = panels(1, width=6, height=2.6)
        low, high = np.quantile(self.null, [0.002, 0.998])
        panel.hist(np.clip(self.null, low, high), bins=40, color=GREY, label="agents with no curiosity")
        panel.axvline(self.statistic, color=ACCENT, linewidth=2, label="observed")
        panel.set(xlabel="time-averaged decoded curiosity", ylabel="runs")
        panel.set_title(f"p = {self.p_two_sided:.3g} two-sided, {self.p_less:.3g} for less", fontsize=10)
        panel.legend(frameon=False, fontsize=8)
        return figure


def null_test(
    fit: Fit,
    runs: int = 1000,
    seed: int | None = None,
    task: tasks.Task | None = None,
    null_fit: Fit | None = None,
    progress: bool | None = None,
) -> NullTest:
    """Set the animal against agents with no curiosity who play its task, all decoded in the same way.

    The agents are posterior draws of `null_fit`: by default the same model with no curiosity, and with stickiness and
    bias free. `task` is needed where the table has no schedule.
    """
    model, task = decoder(fit, "the null test"), tasks.on_table(task, fit.trials)
    if runs < 1:
        raise InputError("runs must be at least 1.")
    rng, shown = np.random.default_rng(seed), watched() if progress is None else progress
    if null_fit is None:
        null_fit = fit_model(_without_curiosity(fit.model), fit.trials, seed=int(rng.integers(2**31)), progress=shown)
    elif not isinstance(null_fit.model, ReCU) or null_fit.trials.fingerprint() != fit.trials.fingerprint():
        raise InputError("null_fit must be a ReCU fit of the same table.")
    made, subject = fit.trials.choice >= 0, fit.trials.subject
    shares = 1 / np.bincount(subject[made])[subject[made]] / len(np.unique(subject[made]))
    observed, null = against_simulated(model, null_fit, task, lambda c, _: shares @ c[made], runs, rng, shown)
    return NullTest(float(observed), null, null_fit)


def _without_curiosity(model: Any) -> ReCU:
    def others(names: Any) -> list[str]:
        return [name for name in names if name.partition(":")[0] not in CURIOSITY]

    return model.with_settings(
        fixed={name: model.fixed[name] for name in others(model.fixed)} | {"info_weight": 0.0, "drift": 0.0},
        free=[*others(model.free), *(name for name in ("stickiness", "bias") if name not in model.fixed)],
        priors={name: model.priors[name] for name in others(model.priors)},
        formulas=[model.formulas[name].text for name in others(model.formulas)],
        drifting=others(model.options["drifting"]),
        mean_reverting=model.options["mean_reverting"] and bool(others(model.options["drifting"])),
    )
