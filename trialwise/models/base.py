"""What every model offers. Formulas, samplers, fits and comparisons know a model only through this."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from trialwise.data import Sequences, Trials, read_trials
from trialwise.models.given import checked, require_one_or_one_a_row, values_by_parameter
from trialwise.models.settings import Configured
from trialwise.parameters.declarations import Draws

if TYPE_CHECKING:
    import xarray as xr

    from trialwise.compiler.likelihood import Likelihood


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


class Model(Configured):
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

    equations: ClassVar[str] = ""
    source: ClassVar[str] = ""
    conventions: ClassVar[str] = ""
    observed_name: ClassVar[str] = "observed"  # in PyMC and ArviZ
    reports_curiosity: ClassVar[bool] = False

    # What each kind of model supplies.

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

    def sampled_paths(self, trials: Trials) -> dict[str, str]:
        """Extra per-trial slots of the likelihood that hold the steps of a walk, each with its sd's parameter."""
        return {}

    # The ways into PyMC.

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
