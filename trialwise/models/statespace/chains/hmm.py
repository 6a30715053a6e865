"""The hidden Markov model."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from trialwise.data import Sequences, Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.statespace import em, forecasts
from trialwise.models.statespace.arrays import Arrays, Block, numbers
from trialwise.models.statespace.base import Results
from trialwise.models.statespace.batch import Batch, draw_count
from trialwise.models.statespace.centring import AT_MEAN
from trialwise.models.statespace.chains import labels
from trialwise.models.statespace.chains.autoregression import Autoregressive
from trialwise.models.statespace.chains.discrete import MAX_STATES, DiscreteStates, drawn
from trialwise.models.statespace.chains.emissions import Categorical, Emission, Logistic, Poisson
from trialwise.models.statespace.chains.normal_emissions import Gaussian, Mixture
from trialwise.models.statespace.columns import Column, is_choice, names_of
from trialwise.models.statespace.kernels.markov.chain import Chain
from trialwise.models.statespace.kernels.markov.paths import best_path, drawn_path
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.kernels.vectors import WIDTH

FAMILIES: dict[str, type[Emission]] = {
    "categorical": Categorical,
    "poisson": Poisson,
    "gaussian": Gaussian,
    "mixture": Mixture,
    "autoregressive": Autoregressive,
    "logistic": Logistic,
}


class HiddenMarkov(DiscreteStates):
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
        counts: dict[str, int | None] = {}
        for name, family in self._families(self.options | changes).items():
            if FAMILIES[family].one_column:
                shape = numbers(
                    "probabilities", given.get(f"probabilities_{name}", given.get("probabilities", 0))
                ).shape
                counts[name] = shape[-1] if shape and family == "categorical" else None
        return changes | self._levels(trials, counts)

    def _columns(self) -> list[Column]:
        levels = self.options["levels"] or {}
        return [
            Column(n, tuple(levels.get(n, ())), family == "poisson")
            for n, family in self._families(self.options).items()
        ]

    def _state_labels(self) -> list[Any]:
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

    def _blocks(self) -> list[Block]:
        states = range(self.options["states"])
        # One choice says so little of the state that a subject with its own transitions can trade lasting states for
        # flickering ones, and the posterior breaks into basins that no sampler crosses.
        by_subject = not all(isinstance(each, Logistic) for each in self.emissions)
        chain = self._chain_blocks({"state": states}, {"next_state": states}, first_order=True, by_subject=by_subject)
        return [*chain, *(block for each in self.emissions for block in each.blocks())]

    def _batch(self, values: np.ndarray, sequences: Sequences) -> Batch:
        encoded = np.hstack([each.encode(values, sequences) for each in self.emissions])
        evidence = [each.first + at for each in self.emissions for at in range(len(each.columns))]
        return Batch(values, sequences, encoded, ~np.isnan(encoded[:, evidence]).all(axis=1), WIDTH)

    # Recursions.

    def _chain(self, program: Program, slots: dict[str, int]) -> tuple[Chain, list[Callable[[], int]]]:
        self._tie_start(program, slots, backward=False)
        chain = Chain(program, self.options["states"], slots["initial"], slots["transition"])
        return chain, [each.add(program, each.own(slots)) for each in self.emissions]

    def _add_gradient(self, batch: Batch, program: Program, slots: dict[str, int]) -> list[int]:
        chain, gradients = self._chain(program, slots)
        chain.filter(smoothing=True)
        chain.smooth(counting=True)
        self._tie_start(program, slots, backward=True)
        return [add() for add in gradients]

    def _scoring(self, batch: Batch, arrays: Arrays) -> Program:
        return self._posteriors(batch, arrays)[0]

    def _posteriors(self, batch: Batch, arrays: Arrays, *wanted: str) -> tuple[Program, list[np.ndarray]]:
        program, slots = batch.program(arrays)
        chain = self._chain(program, slots)[0]
        chain.filter(kept=bool(wanted), smoothing="smoothed" in wanted or "pairs" in wanted)
        if "smoothed" in wanted:
            chain.smooth(counting=False)
        return program, [getattr(chain, each)() for each in wanted]

    def _paths(self, batch: Batch, arrays: Arrays, rng: np.random.Generator | None) -> np.ndarray:
        # Viterbi is so quick that laying out its program would be a quarter of the work, so that is kept.
        reusable = rng is None and all(each.shape[:2] == (1, 1) for each in arrays.values())
        if reusable and (program := batch.idle.pop("viterbi", None)):
            path = program.again(arrays.values())[0][..., 0]
        else:
            program, slots = batch.program(arrays)
            chain = self._chain(program, slots)[0]
            path = best_path(chain) if rng is None else drawn_path(chain, rng)
        possible = np.isfinite(program.total())
        if reusable:
            batch.idle["viterbi"] = program
        return path if possible else np.full_like(path, -1)

    # EM.

    def _improve(self, batch: Batch, arrays: Arrays) -> tuple[float, Arrays]:
        arrays = self._with_start(arrays)
        expected = em.Expectations(batch, arrays)
        regions = self._add_gradient(batch, expected.program, expected.slots)
        moments = [each.add_moments(expected.program, at) for each, at in zip(self.emissions, regions, strict=True)]
        level, slopes = expected.run()
        if level == -np.inf:
            return level, arrays
        new = self._improve_chain(arrays, slopes)
        for each, summed in zip(self.emissions, moments, strict=True):
            own = each.improve(each.own(arrays), each.own(slopes), summed())
            new |= {name + each.suffix: array for name, array in own.items()}
        return level, new

    def _attempts(self, batch: Batch) -> int:
        alone = self.options["states"] == 1 and not any(isinstance(each, Mixture) for each in self.emissions)
        return 1 if alone else super()._attempts(batch)

    def _guess(self, batch: Batch, attempt: int, rng: np.random.Generator) -> Arrays:
        states = self.options["states"]
        ordered = self.options["topology"] != "any"
        weights = labels.first_weights(batch, len(self.options["observed"]), states, attempt, ordered, rng)
        staying = rng.uniform(0.6, 0.97) if attempt else 0.9
        guess = self._guess_chain(staying * np.eye(states) + (1 - staying) / states)
        for each in self.emissions:
            guess |= {name + each.suffix: array for name, array in each.guess(batch, weights, rng).items()}
        return guess

    def _floors(self) -> dict[str, float]:
        return {name: at for each in self.emissions if isinstance(each, Gaussian) for name, at in each.floors().items()}

    def _widened(self, arrays: Arrays) -> Arrays | None:
        normal = [each for each in self.emissions if isinstance(each, Gaussian)]
        new = {f"covariance{each.suffix}": each.widened(each.own(arrays)["covariance"]) for each in normal}
        return arrays | new if any((new[name] != arrays[name]).any() for name in new) else None

    # Labels.

    def _order_key(self, arrays: Arrays) -> np.ndarray:
        return self.emissions[0].order_key(self.emissions[0].own(self._at_means(arrays)))

    def _arranged(self, arrays: Arrays, for_sampling: bool) -> Arrays:
        return labels.arranged(self, arrays, for_sampling)

    def references(self, trials: Trials) -> dict[str, str]:
        """For each weight of a probability, the weight that it is measured against, where there is one."""
        references: dict[str, str] = {}
        for block in self._adapted(trials, {}).blocks.values():
            for row in np.reshape(block.constraint.names, (-1, block.inner)).tolist():
                references |= {
                    name: own for own in row if own.startswith(f"{block.name}_reference") for name in row if name
                }
        return references

    def relabelling(self, trials: Trials, centres: dict[str, np.ndarray]) -> np.ndarray | None:
        return labels.relabelling(self.for_table(trials), centres)

    # Predictions.

    def _filtered(self, batch: Batch, arrays: Arrays) -> np.ndarray:
        program, (filtered,) = self._posteriors(batch, arrays, "filtered")
        program.run()
        return filtered

    def _next_draws(self, batch: Batch, arrays: Arrays, rng: np.random.Generator) -> np.ndarray:
        before, first = np.roll(drawn(self._filtered(batch, arrays), rng), 1, axis=1), batch.sequences.first_rows
        chances = batch.taken(arrays["transition"], before)
        chances[:, first] = batch.by_row(arrays["initial"], first)
        states, values = drawn(chances, rng), np.empty((draw_count(arrays), len(batch), len(self.options["observed"])))
        for each in self.emissions:
            taken = {name: batch.taken(array, states) for name, array in each.own(arrays).items()}
            values[..., each.positions] = each.sample(batch, taken, rng)
        return values

    def _ahead(self, batch: Batch, arrays: Arrays, rows: np.ndarray, draws: int, rng: np.random.Generator) -> Results:
        filtered = self._filtered(batch, arrays)
        results: Results = {forecasts.STATES: filtered[:, rows.ravel()]}
        for each in self.emissions:
            if isinstance(each, Autoregressive):
                last = {name: batch.by_row(array, rows[:, 0]) for name, array in arrays.items()}
                results |= each.ahead_by_paths(
                    batch, each.own(last), last["transition"], rows, filtered[:, rows[:, 0]], draws, rng
                )
            else:
                own = {name: batch.by_row(array, rows.ravel()) for name, array in each.own(arrays).items()}
                results |= each.ahead(batch, own, rows, results[forecasts.STATES])
        return results

    def _generate(self, batch: Batch, arrays: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        states, values = self._walk(batch, arrays, 1, rng), np.empty((len(batch), len(self.options["observed"])))
        for each in self.emissions:
            values[:, each.positions] = each.generate(batch, each.own(arrays), states, rng)
        return values, {"state": states}
