"""The hidden Markov model."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.categories import draw_categories
from trialwise.models.statespace import em, forecasts
from trialwise.models.statespace.arrays import Arrays, ArraySpec
from trialwise.models.statespace.base import Results
from trialwise.models.statespace.centring import AT_MEAN
from trialwise.models.statespace.chains import labels
from trialwise.models.statespace.chains.autoregression import Autoregressive
from trialwise.models.statespace.chains.discrete import MAX_STATES
from trialwise.models.statespace.chains.emissions import Categorical, Emission, Logistic, Poisson
from trialwise.models.statespace.chains.normal_emissions import Gaussian, Mixture
from trialwise.models.statespace.columns import Column, is_choice, names_of
from trialwise.models.statespace.kernels.markov.chain import Chain
from trialwise.models.statespace.kernels.markov.paths import best_path, drawn_path
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.kernels.vectors import WIDTH
from trialwise.models.statespace.series import Series, draw_count

FAMILIES: dict[str, type[Emission]] = {
    "categorical": Categorical,
    "poisson": Poisson,
    "gaussian": Gaussian,
    "mixture": Mixture,
    "autoregressive": Autoregressive,
    "logistic": Logistic,
}


class HiddenMarkov(labels.HiddenStates):
    """A hidden chain of states, each with its own distribution of the observed columns.

    `emission` is a family for all of `observed`, or {column: family}. "logistic", on `covariates`, is the GLM-HMM.
    """

    name = "hmm"
    equations = "z₁ ~ initial;  zₜ ~ transition[zₜ₋₁];  xₜ ~ emission of state zₜ"
    source = "Bishop (2006), Pattern Recognition and Machine Learning, section 13.2"
    conventions = "An empty cell is a step with no evidence. Interchangeable states are sorted by their first emission."
    defaults = {"states": 2, "emission": None, "covariates": [], "covariance": None, "components": 2, "lags": 1}

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        options, emission = self.options, self.options["emission"]
        for name, most in (("states", MAX_STATES), ("components", 100), ("lags", 100)):
            options[name] = whole_number(name, options[name], 1, most)
        options["covariates"] = names_of("covariates", options["covariates"])
        if isinstance(emission, Mapping):
            if set(options["observed"] or emission) != set(emission):
                raise InputError("emission names the observed columns already. Drop observed.")
            options["emission"], options["observed"] = dict(emission), list(emission)
        families = list(emission.values()) if isinstance(emission, Mapping) else [emission] * (emission is not None)
        for family in families:
            if not isinstance(family, str) or family not in FAMILIES:
                raise unknown("emission", family, FAMILIES)
        for name, family in (("covariates", "logistic"), ("components", "mixture"), ("lags", "autoregressive")):
            if options[name] != self.defaults[name] and family not in (families or ["logistic"]):
                raise InputError(
                    f"{name} is an option of emission={family!r}."
                    + " For another, use a formula, such as 'mean ~ x'." * (name == "covariates")
                )
        if options["covariance"] not in (None, "full", "diagonal"):
            raise unknown("covariance", options["covariance"], ["full", "diagonal"])
        if "intercept" in options["covariates"]:
            raise InputError("the weights have an intercept already. Drop it from covariates.")
        if AT_MEAN in options["covariates"]:
            raise InputError(f"{AT_MEAN} names the log odds at the covariates' means. Rename that column.")

    # Structure.

    def _families(self, options: Mapping[str, Any]) -> dict[str, str]:
        emission = options["emission"]
        return emission if isinstance(emission, dict) else dict.fromkeys(options["observed"], emission)

    def _from_table(self, trials: Trials | None, given: Mapping[str, Any]) -> dict[str, Any]:
        changes = super()._from_table(trials, given)
        first = (changes or self.options)["observed"][0]
        if self.options["emission"] is None:
            has_levels = (
                trials is not None
                and trials.has(first)
                and (is_choice(trials, first) or trials.column(first).dtype.kind not in "iuf")
            )
            changes["emission"] = (
                "logistic" if self.options["covariates"] else "categorical" if has_levels else "gaussian"
            )
        if self.options["covariance"] is None:
            changes["covariance"] = "diagonal" if isinstance(self.options["emission"], dict) else "full"
        families = {name: FAMILIES[family] for name, family in self._families(self.options | changes).items()}
        counts = {name: family.level_count(name, given) for name, family in families.items() if family.one_column}
        return changes | self._levels(trials, counts)

    def _columns(self) -> list[Column]:
        levels = self.options["levels"] or {}
        return [
            Column(n, tuple(levels.get(n, ())), FAMILIES[family].takes_counts)
            for n, family in self._families(self.options).items()
        ]

    def state_labels(self) -> list[Any]:
        return list(range(self.options["states"]))

    @cached_property
    def emissions(self) -> list[Emission]:
        groups: dict[Any, Emission] = {}
        for at, (column, family) in enumerate(zip(self._columns(), self._families(self.options).values(), strict=True)):
            emission = groups.setdefault(at if FAMILIES[family].one_column else family, FAMILIES[family](self, [], []))
            emission.columns.append(column)
            emission.positions.append(at)
        uses, first = Counter(name for each in groups.values() for name in each.parameters), 0
        for each in groups.values():
            each.suffix = f"_{each.columns[0].name}" if any(uses[name] > 1 for name in each.parameters) else ""
            each.first, first = first, first + each.encoded_size
        return list(groups.values())

    def _specs(self) -> list[ArraySpec]:
        states = range(self.options["states"])
        # One choice says so little of the state that a subject with its own transitions can trade lasting states for
        # flickering ones, and the posterior breaks into basins that no sampler crosses.
        by_subject = not all(each.tells_little for each in self.emissions)
        chain = self._chain_specs({"state": states}, {"next_state": states}, first_order=True, by_subject=by_subject)
        return [*chain, *(spec for each in self.emissions for spec in each.specs())]

    def _series(self, values: np.ndarray, sequences: Sequences) -> Series:
        encoded = np.hstack([each.encode(values, sequences) for each in self.emissions])
        evidence = [each.first + at for each in self.emissions for at in range(len(each.columns))]
        return Series(values, sequences, encoded, ~np.isnan(encoded[:, evidence]).all(axis=1), WIDTH)

    # Recursions.

    def _chain(self, program: Program, slots: dict[str, int]) -> tuple[Chain, list[Callable[[], int]]]:
        self._tie_start(program, slots, backward=False)
        chain = Chain(program, self.options["states"], slots["initial"], slots["transition"])
        return chain, [each.add(program, each.own(slots)) for each in self.emissions]

    def _add_gradient(self, series: Series, program: Program, slots: dict[str, int]) -> list[int]:
        chain, gradients = self._chain(program, slots)
        chain.filter(smoothing=True)
        program.begin_gradient()
        chain.smooth(counting=True)
        self._tie_start(program, slots, backward=True)
        return [add() for add in gradients]

    def _posteriors(self, series: Series, arrays: Arrays, *wanted: str) -> tuple[Program, list[np.ndarray]]:
        program, slots = series.program(arrays)
        chain = self._chain(program, slots)[0]
        chain.filter(kept=bool(wanted), smoothing="smoothed" in wanted or "pairs" in wanted)
        if "smoothed" in wanted:
            chain.smooth(counting=False)
        return program, [getattr(chain, each)() for each in wanted]

    def _paths(self, series: Series, arrays: Arrays, rng: np.random.Generator | None) -> np.ndarray:
        # Viterbi is so quick that laying out its program would be a quarter of the work, so that is kept.
        reusable = rng is None and all(each.shape[:2] == (1, 1) for each in arrays.values())
        if reusable and (program := series.idle.pop("viterbi", None)):
            path = program.again(arrays.values())[0][..., 0]
        else:
            program, slots = series.program(arrays)
            chain = self._chain(program, slots)[0]
            path = best_path(chain) if rng is None else drawn_path(chain, rng)
        possible = np.isfinite(program.total())
        if reusable:
            series.idle["viterbi"] = program
        return path if possible else np.full_like(path, -1)

    # EM.

    def _improve(self, series: Series, arrays: Arrays) -> tuple[float, Arrays]:
        arrays = self._with_start(arrays)
        expected = em.Expectations(series, arrays)
        regions = self._add_gradient(series, expected.program, expected.slots)
        moments = [each.add_moments(expected.program, at) for each, at in zip(self.emissions, regions, strict=True)]
        log_likelihood, gradients = expected.run()
        if log_likelihood == -np.inf:
            return log_likelihood, arrays
        new = self._improve_chain(arrays, gradients)
        for each, summed in zip(self.emissions, moments, strict=True):
            new |= each.suffixed(each.improve(each.own(arrays), each.own(gradients), summed()))
        return log_likelihood, new

    def _attempts(self, series: Series) -> int:
        alone = self.options["states"] == 1 and not any(each.has_components for each in self.emissions)
        return 1 if alone else super()._attempts(series)

    def _guess(self, series: Series, attempt: int, rng: np.random.Generator) -> Arrays:
        states = self.options["states"]
        ordered = self.options["topology"] != "any"
        weights = labels.first_weights(series, len(self.options["observed"]), states, attempt, ordered, rng)
        staying = rng.uniform(0.6, 0.97) if attempt else 0.9
        guess = self._guess_chain(staying * np.eye(states) + (1 - staying) / states)
        for each in self.emissions:
            guess |= each.suffixed(each.guess(series, weights, rng))
        return guess

    def _floors(self) -> dict[str, float]:
        return {name: at for each in self.emissions for name, at in each.floors().items()}

    def _widened(self, arrays: Arrays) -> Arrays | None:
        new: Arrays = {}
        for each in self.emissions:
            new |= each.suffixed(each.widened(each.own(arrays)))
        return arrays | new if any((new[name] != arrays[name]).any() for name in new) else None

    # Labels.

    def _arranged(self, arrays: Arrays, for_sampling: bool) -> Arrays:
        return labels.arranged(self, arrays, for_sampling)

    def references(self, trials: Trials) -> dict[str, str]:
        """For each weight of a probability, the weight that it is measured against, where there is one."""
        references: dict[str, str] = {}
        for spec in self._adapted(trials, {}).specs.values():
            for row in np.reshape(spec.constraint.names, (-1, spec.inner)).tolist():
                references |= {
                    name: own for own in row if own.startswith(f"{spec.name}_reference") for name in row if name
                }
        return references

    def relabelling(self, trials: Trials, centres: dict[str, np.ndarray]) -> np.ndarray | None:
        return labels.relabelling(self.for_table(trials), centres)

    # Predictions.

    def _next_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> np.ndarray:
        before = np.roll(draw_categories(self._filtered(series, arrays), rng), 1, axis=1)
        first = series.sequences.first_rows
        chances = series.taken(arrays["transition"], before)
        chances[:, first] = series.by_row(arrays["initial"], first)
        states = draw_categories(chances, rng)
        values = np.empty((draw_count(arrays), len(series), len(self.options["observed"])))
        for each in self.emissions:
            taken = {name: series.taken(array, states) for name, array in each.own(arrays).items()}
            values[..., each.positions] = each.sample(series, taken, rng)
        return values

    def _ahead(self, series: Series, arrays: Arrays, rows: np.ndarray, draws: int, rng: np.random.Generator) -> Results:
        filtered = self._filtered(series, arrays)
        results: Results = {forecasts.STATES: filtered[:, rows.ravel()]}
        for each in self.emissions:
            results |= each.forecast(series, arrays, rows, filtered, draws, rng)
        return results

    def _generate(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        states, values = self._walk(series, arrays, 1, rng), np.empty((len(series), len(self.options["observed"])))
        for each in self.emissions:
            values[:, each.positions] = each.generate(series, each.own(arrays), states, rng)
        return values, {"state": states}
