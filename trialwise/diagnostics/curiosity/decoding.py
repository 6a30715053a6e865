"""A quick decode of curiosity, the same for an animal and for thousands of simulated agents.

Each subject's parameters are taken at their posterior mode, and its walk is smoothed given those.
"""

from collections.abc import Callable

import numpy as np

from trialwise.cores import in_threads
from trialwise.data import Trials
from trialwise.errors import InputError
from trialwise.inference.optimise import newton
from trialwise.inference.optimise.units import Units, natural_values, stacked
from trialwise.models.agent import Agent
from trialwise.models.catalogue import response_names
from trialwise.models.play.latents import normal_paths
from trialwise.models.protocols import LacksCode, PlaysTask, WeighsInformation
from trialwise.models.tasks import Task
from trialwise.parameters.declarations import Draws
from trialwise.progress import track
from trialwise.results.fit import Fit

ROWS_AT_ONCE = 100_000
MOST_RUNS = 1_000_000
TOLERANCE = 1e-3  # in nats; a thirtieth of a posterior sd
# From curiosity and the summed expected information, each (rows, agents), to statistics of shape (agents, ...).
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


def require_softmax(fit: Fit, purpose: str) -> None:
    """The decoder and the rivals explain choices alone, by a softmax. Under another response that is a wrong model."""
    responses = response_names(fit.model)
    if responses and responses != ["softmax"]:
        raise InputError(
            f"{purpose} holds only for one choice a trial under the softmax, and this fit of {fit.model.name} has "
            f"the response {', then '.join(responses)}. Test a fit made with the default response."
        )
    if isinstance(fit.model, LacksCode):
        fit.model.refuse()


def decoder(fit: Fit, purpose: str) -> Agent:
    require_softmax(fit, purpose)
    if not isinstance(fit.model, WeighsInformation) or "info_weight" not in fit.design.parameters or fit.by_particles:
        raise InputError(
            f"{purpose} needs a fit of a ReCU model in which info_weight is free and at most "
            f"it, stickiness and bias drift. This is {fit.model.name}."
        )
    return fit.model.without_terms().with_settings(free=list(fit.design.parameters))


def _modes(units: Units) -> np.ndarray:
    """By BFGS from the curvature at the priors' centres, which takes a third of the gradients of Newton's method."""
    start = np.tile([each.prior.centre for each in units.parameters], (units.count, 1))
    sizes, axes = np.linalg.eigh(newton.measured_curvature(units, start, units(start)[1], units.scale))
    # Positive definite, and nowhere flatter than the prior.
    guess = (axes * np.maximum(np.abs(sizes), 1)[:, None]) @ axes.swapaxes(1, 2)
    return newton.climb(units, start, units.scale, (units.low, units.high), TOLERANCE, guess=guess).points


def decode(model: Agent, trials: Trials, choice: np.ndarray, reward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Curiosity and the arms' summed expected information, for choices and rewards of shape (rows, agents)."""
    agents = choice.shape[1]
    table = stacked(trials, agents, choice=choice.T.ravel(), reward=reward.T.ravel())
    units = Units(model, table, table.subject, with_prior=True)
    values = natural_values(units.parameters, _modes(units).T)
    player = model.player(table)
    draws = Draws(1, lambda rows: {name: each[table.subject[rows], None] for name, each in values.items()})
    forward = player.forward("latents", player.every_walk("values"))
    results = np.full((2, len(table)), np.nan)
    for batch in player.batches(draws):
        for window, outputs in batch.run(forward, normal_paths(player, batch, {}, noise=0)[1] if player.walks else {}):
            information = np.nansum([outputs[f"expected_information_{arm}"] for arm in trials.arms], axis=0)
            for result, each in zip(results, (outputs["curiosity"], np.asarray(information)), strict=True):
                result[batch.table_rows(window)] = batch.by_row(each, window)[:, 0]
    return results[0].reshape(agents, -1).T, results[1].reshape(agents, -1).T


def against_simulated(
    model: Agent, players: Fit, task: Task, statistic: Statistic, runs: int, rng: np.random.Generator, progress: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic for the animal, and for `runs` agents drawn from the posterior of `players` who play its task."""
    trials = players.trials
    effects = rng.permutation(players.effects(runs))
    observed = statistic(*decode(model, trials, trials.choice[:, None], trials.reward[:, None]))[0]
    parts = np.array_split(effects, -(-runs // max(ROWS_AT_ONCE // len(trials), 1)))

    def simulated(part: np.ndarray, own: np.random.Generator) -> np.ndarray:
        assert isinstance(players.model, PlaysTask)
        played = players.model.play(trials, players.design.draws(part), own, task)
        return statistic(*decode(model, trials, played["choice"], played["reward"]))

    results = in_threads(simulated, zip(parts, rng.spawn(len(parts)), strict=True))
    return observed, np.concatenate([next(results) for _ in track(parts, "Decoding simulated agents", progress)])
