"""What Markov chains and hidden Markov models share: a start, transitions, and posteriors over discrete states."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.data import Trials
from trialwise.errors import InputError, unknown, whole_number
from trialwise.models.statespace.arrays import Arrays, ArraySpec, Axes, Probabilities
from trialwise.models.statespace.base import Results, StateSpace
from trialwise.models.statespace.columns import find_levels, names_of
from trialwise.models.statespace.kernels.markov.stationary import add_stationary, stationary
from trialwise.models.statespace.kernels.markov.walk import walk
from trialwise.models.statespace.kernels.passes import Program
from trialwise.models.statespace.series import Series
from trialwise.parameters.declarations import Draws, family_of

if TYPE_CHECKING:
    import xarray as xr

MAX_STATES = 256


class DiscreteStates(StateSpace):
    defaults = {"levels": None, "dirichlet": None, "topology": "any", "largest_jump": None}
    special_start = "stationary"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        options = self.options
        if options["topology"] not in ("any", "left-to-right"):
            raise unknown("topology", options["topology"], ["any", "left-to-right"])
        if options["largest_jump"] is not None:
            options["largest_jump"] = whole_number("largest_jump", options["largest_jump"], 1, MAX_STATES)
        if options["topology"] != "any" and options["initial"] == "stationary":
            raise InputError("a left-to-right chain ends in its last state, so its start cannot be stationary.")
        if isinstance(levels := options["levels"], Mapping):
            options["levels"] = {str(name): names_of("levels", each) for name, each in levels.items()}
        elif levels is not None:
            options["levels"] = names_of("levels", levels)
        if not isinstance(options["dirichlet"], Mapping | None):
            raise InputError("dirichlet must name its arrays, as in {'transition': [[9, 1], [1, 9]]}.")
        if options["dirichlet"]:
            options["dirichlet"] = {name: np.asarray(each).tolist() for name, each in options["dirichlet"].items()}

    # What a model supplies.

    @abstractmethod
    def state_labels(self) -> list[Any]: ...

    @abstractmethod
    def _posteriors(self, series: Series, arrays: Arrays, *wanted: str) -> tuple[Program, list[np.ndarray]]:
        """A program that filters and gives any of "smoothed", "pairs" and "filtered", in that order."""

    @abstractmethod
    def _paths(self, series: Series, arrays: Arrays, rng: np.random.Generator | None) -> np.ndarray:
        """(draws, rows): drawn paths, or without `rng` the best ones. All -1 if the data are impossible."""

    # Parameters.

    @cached_property
    def specs(self) -> dict[str, ArraySpec]:
        specs = super().specs
        rows = [name for name, spec in specs.items() if isinstance(spec, Probabilities)]
        for name in (self.options["dirichlet"] or {}).keys() - set(rows):
            raise unknown("array of probabilities", name, rows, "dirichlet")
        for name in self.priors:
            if family_of(name).removesuffix("_reference") in rows and ":" not in name:
                raise InputError(
                    f"{name} holds probabilities that sum to one, so its prior is a Dirichlet. "
                    f"Give its counts with the option dirichlet={{{family_of(name)!r}: ...}}."
                )
        return specs

    def _levels(self, trials: Trials | None, counts: Mapping[str, int | None]) -> dict[str, Any]:
        """The option `levels`, if it is not yet complete for these columns."""
        given = self.options["levels"] or {}
        known = given if isinstance(given, dict) else dict.fromkeys(counts, given)
        levels = {name: known.get(name) or find_levels(trials, name, count) for name, count in counts.items()}
        for name in known.keys() - counts.keys():
            raise unknown("column", name, counts, "levels")
        return {} if levels == given else {"levels": levels}

    def _probabilities(self, name: str, meaning: str, axes: Axes, zeros: Any = False, **settings: Any) -> ArraySpec:
        counts = ArraySpec(f"dirichlet of {name}", "", axes, ())
        given = counts.shaped(counts.name, (self.options["dirichlet"] or {}).get(name, 1.0), {})[0]
        if not (np.isfinite(given) & (given > 0)).all():
            raise InputError(f"the dirichlet counts of {name} must be above 0.")
        held = np.where(zeros, 0.0, np.full(counts.shape, np.nan))
        spec = Probabilities(name, meaning, axes, ("Gamma", given, 1.0), held=held, **settings).holding(self.fixed)
        if (wrong := zeros & (spec.template > 0)[None]).any():
            raise InputError(f"{spec.place(wrong)} is fixed above 0, but the topology forbids that move.")
        return spec

    def _chain_specs(
        self, histories: Axes, following: Axes, first_order: bool, by_subject: bool = True
    ) -> list[ArraySpec]:
        (before,), (after,) = histories.values(), following.values()
        options = self.options
        jump = np.arange(len(after)) - np.arange(len(before))[:, None] % len(after)
        zeros = abs(jump) > (options["largest_jump"] or len(after))
        if options["topology"] == "left-to-right":
            zeros |= jump < 0
        settings = {"reference": "diagonal" if first_order else "first", "by_subject": by_subject}
        specs = [self._probabilities("transition", "weight of a move", histories | following, zeros, **settings)]
        if options["initial"] == "free":
            specs.insert(0, self._probabilities("initial", "weight of a start", histories, by_subject=False))
        elif len(before) > MAX_STATES:
            raise InputError(
                f"a stationary start is limited to {MAX_STATES} histories, and this chain has {len(before)}."
            )
        return specs

    def _complete(self, arrays: Arrays) -> Arrays:
        if "initial" in arrays:
            return arrays
        transition = arrays["transition"]
        initial = stationary(transition.reshape(-1, *transition.shape[-2:]))[0]
        if np.isnan(initial).any() and not np.isnan(transition).any():
            raise InputError(
                "a stationary start needs transition to lead from every state to the first. Use initial='free'."
            )
        return arrays | {"initial": initial.reshape(transition.shape[:-1])}

    def derived(self, trials: Trials, centres: dict[str, "xr.DataArray"]) -> dict[str, "xr.DataArray"]:
        derived = super().derived(trials, centres)
        if self.options["initial"] == "stationary" and (transition := derived.get("transition")) is not None:
            first = transition.isel({transition.dims[-1]: 0}, drop=True)
            derived["initial"] = first.copy(data=self._complete({"transition": transition.to_numpy()})["initial"])
        return derived

    def _tie_start(self, program: Program, slots: dict[str, int], backward: bool) -> None:
        """Where a sampler's program has no start of its own, derive it from the transitions."""
        histories, choices = self.specs["transition"].shape
        if not backward and "initial" not in slots:
            slots["initial"] = slots["tied"] = program.region(histories, varying=False)
            program.clear(program.region(histories, slot=slots["tied"] + 1, varying=False), histories)
        if "tied" in slots:
            add_stationary(program, slots["tied"], slots["transition"], (histories, choices), backward)

    # EM.

    def _with_start(self, arrays: Arrays) -> Arrays:
        return self._complete({name: arrays[name] for name in self.specs})

    def _improve_chain(self, arrays: Arrays, counts: Arrays) -> Arrays:
        specs: dict[str, Any] = self.specs
        moves, old = counts["transition"], arrays["transition"]
        if "initial" in specs:
            initial = specs["initial"].from_counts(counts["initial"], arrays["initial"])
            return {"initial": initial, "transition": specs["transition"].from_counts(moves, old)}
        # The start's gradient by the transitions joins their counts, centred so that each row keeps its total.
        from_start = stationary(old[None], counts["initial"][None])[1][0]
        moves = moves + old * arrays["initial"][:, None] * counts["initial"].sum()
        from_start -= old * from_start.sum(axis=1, keepdims=True)
        return {"transition": specs["transition"].from_counts(np.maximum(moves + from_start, 0.1 * moves), old)}

    def _guess_chain(self, weights: np.ndarray) -> Arrays:
        specs: dict[str, Any] = self.specs
        guesses = {"initial": np.ones(len(weights)), "transition": weights}
        return {
            name: specs[name].from_counts(each, specs[name].template) for name, each in guesses.items() if name in specs
        }

    # Posteriors.

    def _scoring(self, series: Series, arrays: Arrays) -> Program:
        return self._posteriors(series, arrays)[0]

    def _filtered(self, series: Series, arrays: Arrays) -> np.ndarray:
        program, (filtered,) = self._posteriors(series, arrays, "filtered")
        program.run()
        return filtered

    def _posterior(self, trials: Any, given: Mapping[str, Any], *wanted: str) -> list[np.ndarray]:
        model, trials, series, arrays = self._at(trials, given)
        program, results = model._posteriors(series, arrays, *wanted)
        if not np.isfinite(program.total()):
            self.log_likelihood(trials, **given)  # to name the row
        return [each[0] for each in results]

    def filter(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """(rows, states): each state's probability given the sequence up to and including the row."""
        return self._posterior(trials, parameters, "filtered")[0]

    def smooth(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """(rows, states): each state's probability given the whole sequence."""
        return self._posterior(trials, parameters, "smoothed")[0]

    def pair_posteriors(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """(rows, states, states): the probability of a move from j to k into the row. Zero where a sequence starts."""
        pairs = self._posterior(trials, parameters, "pairs")[0]
        return pairs.reshape(len(pairs), round(pairs.shape[1] ** 0.5), -1)

    def viterbi(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """The most probable path: a state's position on each row."""
        model, trials, series, arrays = self._at(trials, parameters)
        path = model._paths(series, arrays, None)[0]
        if path[0] < 0:
            self.log_likelihood(trials, **parameters)
        return path

    def draw_paths(self, trials: Any, /, draws: int = 1, seed: Any = None, **parameters: Any) -> np.ndarray:
        """(draws, rows): paths from their posterior."""
        self.log_likelihood(trials, **parameters)
        model, _, series, arrays = self._at(trials, parameters)
        rng = np.random.default_rng(seed)
        return np.concatenate([model._paths(series, each, rng) for each in model._repeated(series, arrays, draws)])

    def viterbi_draws(self, trials: Trials, draws: Draws) -> np.ndarray:
        """The most probable path with each parameter at its median over the draws."""

        def centre(rows: np.ndarray) -> dict[str, np.ndarray]:
            return {name: np.median(each, axis=1, keepdims=True) for name, each in draws.at(rows).items()}

        return self._gathered(trials, Draws(1, centre, draws.per_trial), lambda m, *given: m._paths(*given, None))[:, 0]

    def latents(self, trials: Any, /, **parameters: Any) -> pd.DataFrame:
        """Each state's smoothed and `_filtered` probability, and the `viterbi` path."""
        model, trials, _, _ = self._at(trials, parameters)
        both = zip(("", "_filtered"), self._posterior(trials, parameters, "smoothed", "filtered"), strict=True)
        columns = {f"state_{n}{end}": each[:, k] for end, each in both for k, n in enumerate(model.state_labels())}
        return trials.keyed(columns | {"viterbi": np.array(model.state_labels())[self.viterbi(trials, **parameters)]})

    def draws_latents(self, trials: Trials) -> bool:
        return False

    def _hidden_draws(self, series: Series, arrays: Arrays, rng: np.random.Generator) -> Results:
        program, both = self._posteriors(series, arrays, "smoothed", "filtered")
        program.run()
        labels = enumerate(self.state_labels())
        return {
            (f"state_{name}", smoothed): both[not smoothed][..., k] for k, name in labels for smoothed in (True, False)
        }

    def _walk(self, series: Series, arrays: Arrays, order: int, rng: np.random.Generator) -> np.ndarray:
        initial = arrays["initial"][0, series.place(arrays["initial"])[series.sequences.first_rows]]
        transition = arrays["transition"]
        uniform = rng.random(len(series))
        return walk(initial, transition[0].copy(), series.place(transition), series.step, uniform, order)
