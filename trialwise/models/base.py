"""What every model offers. Formulas, samplers, fits and comparisons know a model only through this."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials, read_trials
from trialwise.errors import InputError, unknown
from trialwise.models.given import checked, require_one_or_one_a_row, values_by_parameter
from trialwise.models.printing import added_lines, parameter_lines
from trialwise.parameters.declarations import Draws, Parameter, family_of, setting_for
from trialwise.parameters.formulas.parsing import Formula, parse_formula
from trialwise.parameters.priors import as_prior, saved

if TYPE_CHECKING:
    import xarray as xr

    from trialwise.compiler.likelihood import Likelihood
    from trialwise.models.drift.walks import Walk

SETTINGS = ("fixed", "free", "priors", "formulas", "effects", "grouping", "correlated")
GROUPINGS = {
    "by-design": "With several subjects, free parameters get (1|subject), and effects the slopes and session offsets "
    "that the table's design calls for.",
    "as-written": "With several subjects, a free parameter with no formula gets (1|subject).",
}
CODINGS = ("centred", "format-2")  # the second is that of saved fits up to format 2


@dataclass(frozen=True)
class Latents:
    """Draws of the hidden quantities on some rows, each of shape (rows, draws)."""

    rows: np.ndarray
    smoothed: dict[str, np.ndarray]  # given the whole sequence
    filtered: dict[str, np.ndarray]  # given the sequence so far; a name left out is the same as smoothed


@dataclass(frozen=True)
class Maximum:
    """A model's own maximum of the likelihood on one table."""

    values: dict[str, float]  # every free parameter, on its natural scale
    log_likelihood: float
    converged: bool


class Model(ABC):
    """A model and the user's settings. It holds no data, and pickles.

    Parameters
    ----------
    fixed : dict, optional
        Values to hold parameters at.
    free : list of str
        Parameters to fit that by default are fixed or follow another.
    priors : dict, optional
        By parameter or effect, a PyMC distribution or text such as "Beta(2, 2)".
    formulas : list of str
        Terms for one parameter each, such as "alpha ~ drug".
    effects : str, optional
        Terms for every free parameter, such as "phase * group".
    grouping : {"by-design", "as-written"}
        The first adds the offsets and slopes by subject and session that the terms call for; the second adds none.
    correlated : bool
        Let a subject's effects on different parameters be correlated.
    **options
        The model's own, such as `drifting` or `states`.

    Examples
    --------
    >>> model = tw.model("q-learning", fixed={"forgetting": 0}, formulas=["alpha ~ drug"])
    """

    name: ClassVar[str] = ""
    equations: ClassVar[str] = ""
    source: ClassVar[str] = ""
    conventions: ClassVar[str] = ""
    observed_name: ClassVar[str] = "observed"  # in PyMC and ArviZ
    defaults: ClassVar[dict[str, Any]] = {}  # the options; those of base classes are inherited
    reports_curiosity: ClassVar[bool] = False
    added_terms: Mapping[str, str] = {}  # by parameter, in a fit's model

    def __init__(
        self,
        *,
        fixed: Mapping[str, Any] | None = None,
        free: Sequence[str] = (),
        priors: Mapping[str, Any] | None = None,
        formulas: Sequence[str] = (),
        effects: str | Sequence[str] | None = None,
        grouping: str = "by-design",
        correlated: bool = False,
        coding: str = "centred",
        **options: Any,
    ) -> None:
        self.options = self.default_options()
        for name in options.keys() - self.options.keys():
            raise unknown("option", name, [*self.options, *SETTINGS])
        self.options.update(options)
        self.fixed = dict(fixed or {})
        self.free = as_list(free)
        self.priors = {name: as_prior(prior, name) for name, prior in (priors or {}).items()}
        self.correlated = correlated
        for kind, value, allowed in (("grouping", grouping, GROUPINGS), ("coding", coding, CODINGS)):
            if value not in allowed:
                raise unknown(kind, value, allowed)
        self.grouping, self.coding = grouping, coding
        self.effects = _checked_effects(effects)
        self.formulas: dict[str, Formula] = {}
        for formula in map(parse_formula, as_list(formulas)):
            if self.formulas.setdefault(formula.parameter, formula) is not formula:
                raise InputError(f"{formula.parameter} has two formulas. Join their terms with + in one.")
        for name in self.fixed.keys() & {*self.free, *self.formulas, *self.priors}:
            raise InputError(f"{name} is fixed, so it cannot also be freed or have a prior or formula. Drop one.")

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return {key: value for base in cls.__mro__[::-1] for key, value in vars(base).get("defaults", {}).items()}

    def settings(self) -> dict[str, Any]:
        """Keywords that build this model again, fit for JSON."""
        return {
            **self.options,
            "fixed": {name: np.asarray(value).tolist() for name, value in self.fixed.items()},
            "free": self.free,
            "priors": {name: saved(prior) for name, prior in self.priors.items()},
            "formulas": [formula.text for formula in self.formulas.values()],
            "effects": self.effects,
            "grouping": self.grouping,
            "correlated": self.correlated,
            "coding": self.coding,
        }

    def with_settings(self, **changes: Any) -> Any:
        """A copy with some settings replaced.

        Parameters
        ----------
        **changes
            Any keyword of `tw.model`. Each replaces that whole setting.

        Returns
        -------
        Model

        Examples
        --------
        >>> greedy = tw.model("q-learning").with_settings(fixed={"beta": 20.0})
        """
        return type(self)(**(self.settings() | changes))

    def without_terms(self) -> Any:
        """This model with no formula, effect or correlation, as for fitting one subject alone."""
        priors = {name: prior for name, prior in self.priors.items() if ":" not in name}
        return self.with_settings(formulas=[], effects=None, correlated=False, priors=priors, free=list(self._freed()))

    def _freed(self) -> dict[str, bool]:
        """A formula or a prior frees a parameter too."""
        return dict.fromkeys([*self.free, *self.formulas, *(name.partition(":")[0] for name in self.priors)], True)

    def showing(self, added_terms: Mapping[str, str]) -> "Model":
        """A copy that prints the terms which a table's design added."""
        model = copy.copy(self)
        model.added_terms = added_terms
        return model

    # What each kind of model supplies.

    @abstractmethod
    def declared(self, trials: Trials | None) -> list[Parameter]:
        """Every parameter, named, before the user's settings; with no table, for a typical one."""

    @abstractmethod
    def scored(self, trials: Trials) -> np.ndarray:
        """Which rows are data points. Raises InputError if the table does not suit the model."""

    @abstractmethod
    def observed(self, trials: Trials) -> np.ndarray:
        """What is predicted: shape (rows,) or (rows, columns)."""

    @abstractmethod
    def likelihood(self, trials: Trials, per_trial: Collection[str] = ()) -> "Likelihood":
        """The compiled likelihood. Free parameters in `per_trial` get a slot a row, the others a slot a sequence."""

    @abstractmethod
    def pointwise(self, trials: Trials, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of rows with their one-step-ahead log-likelihood, (rows, draws). Unscored rows are 0 or left out."""

    def total_log_likelihoods(self, trials: Trials, draws: Draws) -> np.ndarray:
        """The sum of `pointwise` for each draw."""
        return np.sum([chunk.sum(axis=0) for _, chunk in self.pointwise(trials, draws)], axis=0)

    @abstractmethod
    def predict(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """One-step-ahead draws of what is observed, given the real history: (rows, draws[, columns])."""

    @abstractmethod
    def latent_draws(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Latents]:
        """Chunks that cover the table, with one draw of the hidden path for each draw of the parameters."""

    @abstractmethod
    def replicate(self, trials: Trials, draws: Draws, rng: np.random.Generator) -> Iterator[Trials]:
        """For each draw, a table of the same design whose observations are simulated, free-running."""

    @abstractmethod
    def log_likelihood(self, trials: Any, /, **parameters: Any) -> np.ndarray:
        """The log probability of each row given the rows before it, at these parameter values.

        Parameters
        ----------
        trials : Trials, DataFrame or path
            Anything that `tw.read_trials` takes.
        **parameters
            Natural values: each a number, or one value a row. A state-space model's arrays have their own shape, or
            that for each row. A parameter that the model fixes may be left out.

        Returns
        -------
        numpy.ndarray
            One value a row, in the table's order; 0 where a row is not scored.

        Examples
        --------
        >>> tw.model("q-learning").log_likelihood(table, alpha=0.3, forgetting=0.0, beta=3.0).sum()  # doctest: +SKIP
        """

    @abstractmethod
    def latents(self, trials: Any, /, **parameters: Any) -> pd.DataFrame:
        """The hidden quantities at these parameter values.

        Parameters
        ----------
        trials : Trials, DataFrame or path
            Anything that `tw.read_trials` takes.
        **parameters
            Natural values: each a number, or one value a row. A state-space model's arrays have their own shape, or
            that for each row. A parameter that the model fixes may be left out.

        Returns
        -------
        pandas.DataFrame
            One row a trial.

        Examples
        --------
        >>> tw.model("q-learning").latents(table, alpha=0.3, forgetting=0.0, beta=3.0)  # doctest: +SKIP
        """

    @abstractmethod
    def simulate(self, task: Any, /, subjects: int = 1, seed: Any = None, **parameters: Any) -> pd.DataFrame:
        """Simulate subjects at these parameter values.

        Parameters
        ----------
        task : Task, table or int
            What an agent plays, or a table whose design to keep. A state-space model also takes a number of steps.
        subjects : int
            How many.
        seed : int, optional
            The same seed gives the same table.
        **parameters
            Natural values: each a number, one value a trial, or one a subject.

        Returns
        -------
        pandas.DataFrame
            A table that `tw.read_trials` takes as it is, with the true latents.

        Examples
        --------
        >>> model = tw.model("q-learning")
        >>> table = model.simulate(tw.tasks.blocks(), subjects=2, seed=1, alpha=0.3, forgetting=0.0, beta=3.0)
        """

    # What a kind of model may refine.

    def for_table(self, trials: Trials) -> Any:
        """This model with whatever it takes from the data written into its settings, as a fit keeps it."""
        return self

    def unless_given(self) -> Mapping[str, float]:
        """Values of the free parameters that a caller who gives values may leave out."""
        return {}

    def observed_columns(self) -> list[str]:
        """The table's columns, or roles, that the model explains."""
        return list(self.options.get("observed") or ["choice"])

    def happened(self, trials: Trials) -> np.ndarray:
        """The rows that bear on what follows, scored or not."""
        return trials.choice >= 0

    def sequences(self, trials: Trials) -> Sequences:
        return trials.sequences()

    def starting_values(self, trials: Trials, rng: np.random.Generator) -> dict[str, float]:
        """Natural values to search from, where the prior's centre is a poor start."""
        return {}

    def maximise(self, trials: Trials, rng: np.random.Generator) -> Maximum | None:
        """The model's own way to the maximum likelihood, such as EM; None leaves it to the general search."""
        return None

    def relabelling(self, trials: Trials, centres: dict[str, np.ndarray]) -> np.ndarray | None:
        """For interchangeable states: per draw, the free parameter whose effects each free parameter takes.

        `centres` has each free parameter's natural population value, shape (draws,). Returns (draws, parameters).
        """
        return None

    def references(self, trials: Trials) -> dict[str, str]:
        """For each parameter that has meaning only against another, that other."""
        return {}

    def derived(self, trials: Trials, centres: dict[str, "xr.DataArray"]) -> dict[str, "xr.DataArray"]:
        """Quantities to report beside the free parameters, from their natural values (any leading dimensions)."""
        return {}

    def hidden(self) -> Collection[str]:
        """Families of parameters whose centres the summary leaves to `derived`."""
        return ()

    def degeneracies(self, trials: Trials, draws: Draws) -> list[str]:
        """Why a fit with these draws means nothing however well it converged, as when a variance has collapsed."""
        return []

    def degrees_of_freedom(self, trials: Trials) -> int:
        return len(self.free_parameters(trials))

    def draws_latents(self, trials: Trials) -> bool:
        """Whether `latent_draws` adds randomness of its own to that of the parameters."""
        return True

    def walks(self, parameters: Mapping[str, Parameter]) -> list["Walk"]:
        """The random walks that these parameters take."""
        return []

    def walk_sds(self, trials: Trials | None) -> Collection[str]:
        """The parameters that are the sds of walks' steps."""
        return {walk.sd for walk in self.walks(self.parameters(trials))}

    def sampled_paths(self, trials: Trials) -> dict[str, str]:
        """Extra per-trial slots of the likelihood that hold the steps of a walk, each with its sd's parameter."""
        return {}

    # The same for all.

    def parameters(self, trials: Trials | None = None) -> dict[str, Parameter]:
        """Every parameter under the user's settings.

        Parameters
        ----------
        trials : Trials, optional
            The table, where it decides which parameters there are, as with a bias for each arm.

        Returns
        -------
        dict of str to Parameter
            Free ones have neither `fixed` nor `follows`.

        Examples
        --------
        >>> str(tw.model("q-learning").parameters()["alpha"].prior)
        'LogitNormal(-1, 1.2)'
        """
        declared = self.declared(trials)
        names = dict.fromkeys(name for each in declared for name in (family_of(each.name), each.name))
        fixed, freed = self.fixed_values(trials), self._freed()
        for name in [*fixed, *freed]:
            if name not in names and (trials is not None or family_of(name) not in names):
                raise unknown("parameter", name, names, self.name)
        resolved = {}
        for each in declared:
            if (prior := setting_for(each.name, self.priors)) is not None:
                each = replace(each, prior=prior.within(each.domain))
            if (value := setting_for(each.name, fixed)) is not None:
                if np.ndim(value := checked(each, value)):
                    raise InputError(f"{each.name} must be fixed at one number.")
                each = replace(each, fixed=float(value), follows=None)
            elif setting_for(each.name, freed):
                each = replace(each, fixed=None, follows=None)
            resolved[each.name] = each
        return resolved

    def fixed_values(self, trials: Trials | None) -> Mapping[str, Any]:
        """The user's `fixed`, as one number for each parameter or family."""
        return self.fixed

    def free_parameters(self, trials: Trials | None = None) -> dict[str, Parameter]:
        """Those of `parameters` that a fit estimates."""
        return {
            name: each for name, each in self.parameters(trials).items() if (each.fixed, each.follows) == (None,) * 2
        }

    def open_to_effects(self, trials: Trials | None) -> list[str]:
        """The free parameters that `effects` reaches: all but the sds of walks, and those that subjects share."""
        walk_sds = self.walk_sds(trials)
        return [name for name, each in self.free_parameters(trials).items() if each.by_subject and name not in walk_sds]

    def formulas_for(self, trials: Trials | None) -> dict[str, Formula]:
        """Each free parameter's terms, before any that the design calls for."""
        several = trials is None or len(trials.subjects) > 1
        affected = self.open_to_effects(trials) if self.effects else []
        formulas = {}
        for name, each in self.free_parameters(trials).items():
            default = f"{name} ~ {'(1|subject)' if each.by_subject and several else 1}"
            formulas[name] = setting_for(name, self.formulas) or parse_formula(default)
            if self.effects and name in affected:
                formulas[name] = formulas[name].adding(self.effects)
        return formulas

    def to_pymc(self, trials: Any) -> Any:
        """The model with its priors and formulas as an ordinary PyMC model, to extend or to sample in any way.

        Parameters
        ----------
        trials : Trials, DataFrame or path
            Anything that `tw.read_trials` takes.

        Returns
        -------
        pymc.Model
            It has the variables of a fit's posterior, and one observed variable that is tied to this table.
            `tw.Fit.from_idata` makes a fit of its draws.

        Examples
        --------
        >>> with model.to_pymc(trials):  # doctest: +SKIP
        ...     idata = pm.sample()
        """
        from trialwise.models.pymc.building import build

        trials = read_trials(trials)
        return build(self.for_table(trials), trials)

    def observe(self, name: str, trials: Any, /, **parameters: Any) -> Any:
        """Add the table's compiled likelihood to the PyMC model in context. The priors are yours.

        Parameters
        ----------
        name : str
            Of the observed variable.
        trials : Trials, DataFrame or path
            Anything that `tw.read_trials` takes.
        **parameters
            As `log_likelihood` takes them, but any may be a tensor. One that is indexed by subject or session is
            read once a sequence, which is fastest. The density is zero where a tensor leaves its parameter's range.

        Returns
        -------
        TensorVariable
            The observed variable, with one log-likelihood a scored row.

        Examples
        --------
        >>> with pm.Model():  # doctest: +SKIP
        ...     alpha = pm.Beta("alpha", 2, 2, shape=len(trials.subjects))
        ...     model.observe("choice", trials, alpha=alpha[trials.subject], beta=3.0, forgetting=0.0)
        ...     idata = pm.sample()
        """
        from trialwise.models.pymc.observing import observe
        from trialwise.models.pymc.rows import as_given

        trials = read_trials(trials)
        model, tensors = self.free_scalars(trials, {key: as_given(each) for key, each in parameters.items()})
        return observe(model, name, trials, tensors)

    def free_scalars(self, trials: Trials, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """This model with the given numbers fixed, and for each parameter left free a scalar or one value a row."""
        from trialwise.models.pymc.rows import is_tensor, shape_of

        parameters = self.parameters(trials)
        values = values_by_parameter(self.name, parameters, given, self.unless_given(), shape_of)
        fixed: dict[str, Any] = {name: each.fixed for name, each in parameters.items() if name not in values}
        fixed = {name: value for name, value in fixed.items() if value is not None}
        free: dict[str, Any] = {}
        for name, value in values.items():
            value = value if is_tensor(value) else checked(parameters[name], value)
            require_one_or_one_a_row(name, shape_of(value), len(trials))
            (free if shape_of(value) or is_tensor(value) else fixed)[name] = value
        model = self.with_settings(fixed=fixed, free=list(free), priors={}, formulas=[], effects=None)
        return model.for_table(trials), free

    def __repr__(self) -> str:
        defaults = self.default_options()
        changed = ", ".join(f"{key}={value!r}" for key, value in self.options.items() if value != defaults.get(key))
        written = {}
        for name, whole in self.formulas_for(None).items():
            formula = setting_for(name, self.formulas)
            if self.effects and whole.common:
                formula = formula.adding(self.effects) if formula else parse_formula(f"{name} ~ {self.effects}")
            if formula:
                written[name] = formula.text
        lines = parameter_lines(self.parameters(), written)
        notes = added_lines(self.added_terms) or [GROUPINGS[self.grouping]]
        return "\n".join([f"{self.name}({changed})" if changed else self.name, *lines, *notes])


def _checked_effects(effects: str | Sequence[str] | None) -> str | None:
    if not (effects is None or isinstance(effects, str | list | tuple)):
        raise InputError(f"effects takes terms as text, such as 'phase * group', not {effects!r}.")
    terms = " + ".join(map(str, as_list(effects))).strip()
    if "~" in terms:
        raise InputError(f"effects takes only terms, such as 'phase * group'. Pass {terms!r} as a formula.")
    if terms:
        parse_formula(f"effects ~ {terms}")
    return terms or None


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
