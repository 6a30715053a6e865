"""What a run over a table can put out on each trial. Each function is given the trial and the arms' labels."""

from collections.abc import Callable, Sequence

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.step import Step
from trialwise.models.responses import choice_rule
from trialwise.models.trial.latents import all_latents, before_outcome
from trialwise.models.trial.scope import fresh_noise
from trialwise.models.trial.signalled import SignalledTrial
from trialwise.models.trial.wiring import CHOICE, LOG_LIKELIHOOD, Named

type Outputs = Callable[[SignalledTrial, Sequence[str]], Named]


def step_with(trial: SignalledTrial, outputs: str, labels: Sequence[str] = ()) -> Step:
    named = OUTPUTS[outputs](trial, labels)
    return trial.step(named).keeping(named)


def _arms(trial: SignalledTrial, labels: Sequence[str]) -> Named:
    chances = trial.first.averaged_probabilities(trial.spread()[0]) if trial.integrated else trial.first.probabilities()
    return {f"arm {arm}": each for arm, each in enumerate(chances)}


def _draws(trial: SignalledTrial, labels: Sequence[str]) -> Named:
    """Each stage's choice and measures, drawn given all that really came before."""
    noise, drawn = fresh_noise(), {}
    for stage, prediction in zip(trial.agent.stages, trial.recorded.predictions, strict=True):
        for name, value in prediction.sample(noise).items():
            drawn[str(stage.choice) if name == "choice" else name] = value.item()
    return drawn | trial.drawn_signal(trial.recorded, noise)[0]


def _all_latents(trial: SignalledTrial, labels: Sequence[str]) -> Named:
    return all_latents(trial, labels) | trial.signal_latents()


def _walks(trial: SignalledTrial, labels: Sequence[str]) -> Named:
    """Each walk's value, or for an integrated one its moments after the choice and how it moves on."""
    outputs = {walk.value: ex.symbol(walk.value) for walk in trial.walks} | trial.moments()
    for walk in trial.integrated:
        outputs |= {f"keep {walk.value}": trial.keep(walk), f"sd {walk.value}": trial.values[walk.sd]}
    return outputs


def _grid(trial: SignalledTrial, labels: Sequence[str]) -> Named:
    """What the exact filter of one walk needs: the leads where the walk is zero, and their derivatives."""
    (walk,), chosen = trial.integrated, ex.symbol(CHOICE)
    slopes = trial.lead_derivatives(chosen)[0]
    leads = np.array(choice_rule.leads(trial.first.logits[0], chosen)) - slopes * ex.symbol(walk.value)
    return {
        LOG_LIKELIHOOD: trial.log_likelihood_without_signal(),  # which a walk on the grid does not move
        "lapse": trial.values["lapse"],
        "sd": trial.values[walk.sd],
        "variance": list(trial.moments().values())[-1],
        **{f"lead {arm}": each for arm, each in enumerate(leads)},
        **{f"slope {arm}": each for arm, each in enumerate(slopes)},
    }


def _with_weight(outputs: Outputs) -> Outputs:
    return lambda trial, labels: {"weight": trial.weight()} | outputs(trial, labels)


OUTPUTS: dict[str, Outputs] = {
    "log likelihood": lambda trial, _: {LOG_LIKELIHOOD: trial.log_likelihood()},
    "arms": _arms,
    "draws": _draws,
    "latents": before_outcome,
    "all latents": _all_latents,
    "walks": _walks,
    "grid": _grid,
    "weight": _with_weight(lambda *_: {}),
    "weight and arms": _with_weight(_arms),
    "weight and latents": _with_weight(_all_latents),
}
