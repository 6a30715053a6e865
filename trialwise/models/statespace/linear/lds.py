"""The linear dynamical system."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.statespace import em, m_step
from trialwise.models.statespace.arrays import Arrays, ArraySpec
from trialwise.models.statespace.base import Results, StateSpace
from trialwise.models.statespace.columns import Column, names_of
from trialwise.models.statespace.covariance import correlations
from trialwise.models.statespace.forecasts import components, of_normals
from trialwise.models.statespace.kernels.kalman.program import KalmanPasses
from trialwise.models.statespace.kernels.passes import POINTWISE, Program
from trialwise.models.statespace.linear import lds_arrays
from trialwise.models.statespace.series import Series, draw_count
from trialwise.parameters.declarations import Draws

# In the order of the filter's parameters.
NAMES = (
    *("initial_mean", "initial_covariance"),
    *("transition", "transition_offset", "transition_covariance"),
    *("emission", "emission_offset", "emission_covariance"),
)
COVARIANCES = [name for name in NAMES if name.endswith("covariance")]
MAX_STATES, MAX_COLUMNS = 64, 256
FLATTEST_START = 0.02  # the smallest eigenvalue of the first state's fitted correlations


@dataclass(frozen=True)
class Moments:
    """A state that the data leave diffuse has mean NaN and variance inf."""

    mean: np.ndarray  # (rows, states)
    covariance: np.ndarray  # (rows, states, states)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2).clip(0))


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def _noise(series: Series, covariance: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, rows, size), from covariances that may be singular."""
    values, vectors = np.linalg.eigh(correlations(covariance))
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    factor = sd[..., None] * vectors * np.sqrt(np.where(values > 1e-14, values, 0.0))[..., None, :]
    return _times(series.by_row(factor), rng.standard_normal((draws, len(series), covariance.shape[-1])))


class LinearDynamical(StateSpace):
    """A Gaussian state with linear dynamics, seen through noisy linear observations."""

    name = "lds"
    equations = (
        "z₁ ~ N(initial_mean, initial_covariance);  "
        "zₜ = transition·zₜ₋₁ + transition_offset + N(0, transition_covariance);  "
        "xₜ = emission·zₜ + emission_offset + N(0, emission_covariance)"
    )
    source = "Bishop (2006), Pattern Recognition and Machine Learning, section 13.3"
    conventions = "An empty cell is a step with no evidence. By default the first columns anchor the states' basis."
    defaults = {"states": 1, "diagonal": [], "starts": 4}
    special_start = "diffuse"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        options = self.options
        options["states"] = whole_number("states", options["states"], 1, MAX_STATES)
        whole_number("the number of observed columns", len(options["observed"] or ()), 0, MAX_COLUMNS)
        options["diagonal"] = (
            list(COVARIANCES) if options["diagonal"] is True else names_of("diagonal", options["diagonal"] or [])
        )
        for name in set(options["diagonal"]) - set(COVARIANCES):
            raise unknown("covariance", name, COVARIANCES, "diagonal")
        if options["initial"] == "diffuse" and any(name.startswith("initial") for name in self.fixed):
            raise InputError("a diffuse start has no mean or covariance to fix. Drop one of the two.")

    def _columns(self) -> list[Column]:
        return [Column(name) for name in self.options["observed"]]

    def _specs(self) -> list[ArraySpec]:
        return lds_arrays.specs(self)

    def _series(self, values: np.ndarray, sequences: Sequences) -> Series:
        series = Series(values, sequences, values, ~np.isnan(values).all(axis=1), 1)
        if self.options["initial"] == "diffuse":
            # Which rows are spent on finding the state depends only on which entries are fixed, and at what.
            rng, arrays = np.random.default_rng(0), {}
            for name, spec in self.specs.items():
                generic = spec.filled(rng.uniform(0.2, 1, spec.shape) / self.options["states"])
                arrays[name] = (np.eye(spec.shape[0]) if name in COVARIANCES else generic)[None, None]
            program, _ = self._filtering(series, arrays)
            pointwise = program.output(POINTWISE, 1)
            program.run()
            return Series(values, sequences, values, pointwise[0, :, 0] != 0, 1)
        return series

    # Recursions.

    def _kalman(self, program: Program, slots: dict[str, int], correlated: bool) -> KalmanPasses:
        states = self.options["states"]
        if diffuse := "initial_mean" not in slots:
            nothing = program.region(states * states, varying=False)
            program.clear(nothing, states * states)
            program.region(states * states, slot=nothing + 1, varying=False)
            slots = slots | dict.fromkeys(NAMES[:2], nothing)
        return KalmanPasses(
            program, [slots[name] for name in NAMES], states, len(self.options["observed"]), correlated, diffuse
        )

    def _filtering(self, series: Series, arrays: Arrays) -> tuple[Program, KalmanPasses]:
        program, slots = series.program(arrays)
        return program, self._kalman(program, slots, self._is_correlated(arrays["emission_covariance"]))

    def _is_correlated(self, noise: np.ndarray) -> bool:
        return bool((noise[..., ~np.eye(noise.shape[-1], dtype=bool)] != 0).any())

    def _add_gradient(self, series: Series, program: Program, slots: dict[str, int]) -> KalmanPasses:
        kalman = self._kalman(program, slots, self._is_correlated(self.specs["emission_covariance"].template))
        kalman.gradient()
        return kalman

    def _scoring(self, series: Series, arrays: Arrays) -> Program:
        return self._filtering(series, arrays)[0]

    # EM.

    def _guess(self, series: Series, attempt: int, rng: np.random.Generator) -> Arrays:
        return lds_arrays.guess(self, series, attempt, rng)

    @cached_property
    def _smallest(self) -> Arrays:
        """The floor of each covariance's sds.

        One sequence shrinks the first state's to zero, and with it the noise, for a first row of unbounded density.
        """
        scale, steps = self._scale(*self.options["observed"]), np.exp(self.specs["transition_covariance"].prior[1])
        return dict(zip(COVARIANCES, (steps / 10, steps * (scale.floor / scale.noise).min(), scale.floor), strict=True))

    def _floors(self) -> dict[str, float]:
        floors = {
            self.specs[name].scalar_name((i, i)): floor
            for name in self.specs.keys() & COVARIANCES
            for i, floor in enumerate(self._smallest[name])
        }
        start = self.specs["initial_covariance"].free_names if "initial_covariance" in self.specs else []
        return dict.fromkeys(start, FLATTEST_START) | floors

    def _widened(self, arrays: Arrays) -> Arrays | None:
        """One noise may well vanish. It has collapsed only if the other leaves an observation no spread either."""
        loadings, names = arrays["emission"], COVARIANCES[1:]
        spread = loadings @ arrays["transition_covariance"] @ loadings.T + arrays["emission_covariance"]
        if not m_step.has_collapsed(spread, self._smallest["emission_covariance"]):
            return None
        more = {name: self.specs[name].free * np.diag(np.exp(2 * self.specs[name].prior[1])) for name in names}
        return arrays | {name: arrays[name] + more[name] for name in names} if any(map(np.any, more.values())) else None

    def _improve(self, series: Series, arrays: Arrays) -> tuple[float, Arrays]:
        specs: dict[str, Any] = self.specs
        expected, states = em.Expectations(series, arrays), self.options["states"]
        correlated = self._is_correlated(specs["emission_covariance"].template)
        kalman = self._add_gradient(series, expected.program, expected.slots)
        mean, covariance = (each[0] for each in kalman.smoothed(with_covariances=True)[:2])
        log_likelihood, gradients = expected.run()
        inputs = np.column_stack([np.nan_to_num(mean), np.ones(len(mean))])
        covariance = np.nan_to_num(covariance, posinf=0.0)

        def moments(rows: np.ndarray) -> np.ndarray:
            total = (inputs.T * rows) @ inputs
            total[:states, :states] += (rows @ covariance).reshape(states, states)
            return total

        followed, present = np.ones(len(series)), ~np.isnan(series.values)
        followed[series.last_rows] = 0.0
        groups = present.any(axis=1, keepdims=True) if correlated else present
        problems = {
            "transition": (("transition", "transition_offset"), moments(followed)[None]),
            "emission": (("emission", "emission_offset"), np.array([moments(each) for each in groups.T.astype(float)])),
            "initial": (("initial_mean",), np.full((1, 1, 1), float(len(series.sequences)))),
        }
        new: Arrays = {}
        for name, (parts, totals) in problems.items():
            if (spec := specs.get(f"{name}_covariance")) is None:
                continue
            gradient = np.column_stack([gradients[part] for part in parts])
            free = np.column_stack([specs[part].free for part in parts])
            old = np.column_stack([arrays[part] for part in parts])
            # Independent columns are regressions of their own, each on the rows where it is present.
            count, side = len(totals), spec.inner // len(totals)
            own = np.arange(spec.inner).reshape(count, side)
            square = own[:, :, None], own[:, None, :]
            noise = arrays[spec.name].copy()
            change, noise[square] = m_step.regress(
                gradient[own], gradients[spec.name][square], noise[square], totals, totals[:, -1, -1], free[own]
            )
            together = old + change.reshape(old.shape)
            new |= dict(zip(parts[::-1], (together[:, -1], together[:, :-1]), strict=False))
            flattest = FLATTEST_START if name == "initial" else m_step.MOST_CORRELATED
            new[spec.name] = m_step.admissible(spec, noise, arrays[spec.name], self._smallest[spec.name], flattest)
        return log_likelihood, new

    # Posteriors.

    def _moments(self, trials: Any, given: Mapping[str, Any], smoothed: bool) -> tuple[Moments, np.ndarray]:
        model, trials, series, arrays = self._at(trials, given)
        program, kalman = model._filtering(series, arrays)
        mean, *squares = (each[0] for each in (kalman.smoothed(True) if smoothed else kalman.filtered(True)))
        self._run(trials, series, program)
        return Moments(mean, squares[0].reshape(*mean.shape, -1)), squares[-1].reshape(*mean.shape, -1)

    def filter(self, trials: Any, /, **parameters: Any) -> Moments:
        """The state given the sequence up to and including each row."""
        return self._moments(trials, parameters, smoothed=False)[0]

    def smooth(self, trials: Any, /, **parameters: Any) -> Moments:
        """The state given the whole sequence."""
        return self._moments(trials, parameters, smoothed=True)[0]

    def pair_posteriors(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """(rows, states, states): the smoothed Cov(zₜ, zₜ₋₁). Zero where a sequence starts."""
        return self._moments(trials, parameters, smoothed=True)[1]

    def viterbi(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """The most probable path, which for a Gaussian is the smoothed mean."""
        return self.smooth(trials, **parameters).mean

    def _means(self, series: Series, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
        program, kalman = self._filtering(series, arrays)
        smoothed, filtered = kalman.smoothed(False)[0], kalman.filtered(False)[0]
        program.run()
        return smoothed, filtered

    def viterbi_draws(self, trials: Trials, draws: Draws) -> np.ndarray:
        """The smoothed mean, averaged over the draws."""
        return self._gathered(trials, draws, lambda model, *given: model._means(*given)[0]).mean(axis=1)

    def _shaken(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> Arrays:
        """With a draw of each noise added to its offset. The mean path of such a system is a draw of this one's."""
        shaken = dict(arrays)
        offsets = "initial_mean", "transition_offset", "emission_offset"
        for offset, covariance in zip(offsets, COVARIANCES, strict=True):
            if offset in arrays:
                noise = _noise(series, arrays[covariance], draw_count(arrays), rng)
                shaken[offset] = series.by_row(arrays[offset]) + noise
        return shaken

    def draw_paths(self, trials: Any, /, draws: int = 1, seed: Any = None, **parameters: Any) -> np.ndarray:
        """(draws, rows, states): paths from their posterior."""
        self.log_likelihood(trials, **parameters)
        model, _, series, arrays = self._at(trials, parameters)
        rng, parts = np.random.default_rng(seed), model._repeated(series, arrays, draws)
        return np.concatenate([model._means(series, model._shaken(series, each, rng))[0] for each in parts])

    def latents(self, trials: Any, /, **parameters: Any) -> pd.DataFrame:
        """Each state's smoothed mean, with `_sd`, `_filtered` and `_filtered_sd`."""
        trials = self._at(trials, parameters)[1]
        columns: Arrays = {}
        for ending, infer in (("", self.smooth), ("_filtered", self.filter)):
            moments = infer(trials, **parameters)
            for k, (mean, sd) in enumerate(zip(moments.mean.T, moments.sd.T, strict=True)):
                columns |= {f"state_{k}{ending}": mean, f"state_{k}{ending}_sd": sd}
        return trials.keyed(columns)

    def _hidden_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> Results:
        both, states = self._means(series, self._shaken(series, arrays, rng)), range(self.options["states"])
        return {(f"state_{k}", smoothed): both[not smoothed][..., k] for k in states for smoothed in (True, False)}

    # Predictions.

    def _observe(self, series: Series, shaken: Arrays, states: np.ndarray) -> np.ndarray:
        return _times(series.by_row(shaken["emission"]), states) + shaken["emission_offset"]

    def _next_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> np.ndarray:
        before = np.roll(self._means(series, self._shaken(series, arrays, rng))[1], 1, axis=1)
        fresh = self._shaken(series, arrays, rng)
        states = _times(series.by_row(arrays["transition"]), before) + fresh["transition_offset"]
        states = np.where(series.step[:, None] > 0, states, fresh.get("initial_mean", np.nan))
        return self._observe(series, fresh, states)

    def _ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, draws: int, rng: np.random.Generator) -> Results:
        program, kalman = self._filtering(series, arrays)
        moments, rows = kalman.filtered(True), rows.ravel()
        program.run()
        mean, covariance = (each[:, rows] for each in moments)
        if np.isnan(mean).any():
            raise InputError("a sequence has too few observations to find its diffuse state, so it has no forecast.")
        loadings, offset, noise = (series.by_row(arrays[name], rows) for name in NAMES[-3:])
        through_state = ((loadings @ covariance.reshape(*mean.shape, -1)) * loadings).sum(axis=-1)
        spread = through_state + np.diagonal(noise, axis1=-2, axis2=-1)
        parts = components(np.ones(1), _times(loadings, mean) + offset, np.sqrt(spread.clip(0)))
        return {(at, of_normals): parts[:, :, at, None] for at in range(parts.shape[2])}

    def _generate(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        """A diffuse start is drawn given the table's real observations or, if there are too few, is zero."""
        shaken, states = self._shaken(series, arrays, rng), self.options["states"]
        if "initial_mean" not in shaken:
            start = np.nan_to_num(self._means(series, self._shaken(series, arrays, rng))[0])
            shaken |= {"initial_mean": start, "initial_covariance": np.zeros((1, 1, states, states))}
        nothing = np.full(series.values.shape, np.nan)
        path = self._means(Series(nothing, series.sequences, nothing, series.scored, 1), shaken)[1]
        return self._observe(series, shaken, path)[0], {f"state_{k}": path[0, :, k] for k in range(states)}
