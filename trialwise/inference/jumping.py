"""Hamiltonian trajectories that alternate with jumps between each subject's modes.

One subject's data can often be explained in several ways: by other hidden states, or by forgetting in place of
stickiness. NUTS crosses between those once in hundreds of draws. This sampler takes over from such a run.
"""

import threading
from typing import Any

import numpy as np
import xarray as xr

from trialwise.inference.cores import run_chains
from trialwise.inference.density import Density
from trialwise.inference.laplace import Coordinates
from trialwise.inference.objective import Objective
from trialwise.inference.progress import track
from trialwise.inference.subject_jumps import Jumps
from trialwise.inference.subject_modes import Modes

DURATION, MOST_STEPS = 2.6, 256  # of a trajectory on average, in posterior sds
MOST_TUNING = 200


class _Sampler:
    def __init__(
        self, objective: Objective, coordinates: Coordinates, draws: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.objective, self.coordinates, self.density = objective, coordinates, Density(objective, coordinates)
        self.jumps = Jumps(Modes(objective, draws, rng))
        points = np.array([self.position(each) for each in draws[:: -(-len(draws) // 400)]])
        slopes = np.array([self.density(each)[1] for each in points])
        self.scale = np.nan_to_num(np.sqrt(points.std(axis=0) / slopes.std(axis=0)), nan=1.0).clip(1e-3, 1e3)

    def position(self, effects: np.ndarray) -> np.ndarray:
        """The inverse of `Density.effects`."""
        return self.coordinates.position(self.objective, effects)

    def trajectory(self, x: np.ndarray, size: float, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        steps = int(np.clip(round(DURATION * rng.uniform(0.5, 1.5) / size), 1, MOST_STEPS))
        (level, slope), momentum, end = self.density(x), rng.normal(size=len(x)), x
        energy, stride, error = 0.5 * momentum @ momentum - level, size * rng.uniform(0.7, 1.1) * self.scale, 0.0
        for _ in range(steps):
            momentum += 0.5 * stride * slope
            level, slope = self.density(end := end + stride * momentum)
            momentum += 0.5 * stride * slope
            if not (error := float(0.5 * momentum @ momentum - level - energy)) < 1000:
                error = np.inf
                break
        chance = float(np.exp(-max(error, 0.0)))
        accepted = rng.random() < chance
        statistics = {"diverging": error == np.inf, "energy": energy + (error if accepted else 0.0), "n_steps": steps}
        return end if accepted else x, statistics | {"step_size": size, "mean_tree_accept": chance}

    @np.errstate(all="ignore")
    def chain(
        self,
        effects: np.ndarray,
        settings: dict[str, Any],
        rng: np.random.Generator,
        stopped: threading.Event,
        progress: bool,
    ) -> list[Any]:
        tune, size, kept = min(settings["tune"], MOST_TUNING), len(effects) ** -0.25, []
        for iteration in track(range(tune + settings["draws"]), "Sampling with jumps", progress):
            if stopped.is_set():
                break
            x, statistics = self.trajectory(self.position(effects), size, rng)
            effects, statistics["jumps"] = self.jumps(self.density.effects(x), rng)
            if iteration < tune:
                size *= np.exp(
                    (statistics["mean_tree_accept"] - settings["target_accept"]) * 3 / (iteration + 10) ** 0.8
                )
            else:
                kept.append((effects, statistics))
        return kept


def sample_with_jumps(
    objective: Objective,
    coordinates: Coordinates,
    earlier: np.ndarray,
    rng: np.random.Generator,
    progress: bool,
    settings: dict[str, Any],
) -> tuple[np.ndarray, xr.Dataset]:
    """Carry on from the `earlier` effects, (chain, draw, size), whose states are labelled alike."""
    with np.errstate(all="ignore"):
        sampler = _Sampler(objective, coordinates, earlier.reshape(-1, earlier.shape[-1]), rng)

    def chain(number: int, own: np.random.Generator, stopped: threading.Event) -> list[Any]:
        return sampler.chain(earlier[number, -1], settings, own, stopped, progress and number == len(earlier) - 1)

    chains = run_chains(chain, len(earlier), settings["cores"], rng)
    statistics = {
        name: (("chain", "draw"), [[draw[1][name] for draw in each] for each in chains]) for name in chains[0][0][1]
    }
    effects = np.array([[draw[0] for draw in each] for each in chains])
    return effects, xr.Dataset(statistics, {"chain": np.arange(len(effects)), "draw": np.arange(effects.shape[1])})
