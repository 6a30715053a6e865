"""What a model declares of each parameter, and parameter values by table row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.parameters.priors import POSITIVE, REAL, UNIT, Link, Prior, as_prior


@dataclass(frozen=True)
class Parameter:
    """One number of a model. An element of an array is named like `mean[0]`."""

    meaning: str
    prior: Prior
    domain: Link  # the values that make sense, ends included
    fixed: float | None = None  # held here unless freed
    follows: str | None = None  # equal to this other parameter unless freed or given
    by_subject: bool = True  # whether it gets (1|subject) by default
    spread: Prior | None = None  # the prior of its sd between subjects, where the usual one does not suit
    name: str = ""

    @property
    def link(self) -> Link:
        return self.prior.link


def Rate(meaning: str, prior: Any = "LogitNormal(-1, 1.2)", **settings: Any) -> Parameter:
    """Declare a parameter between 0 and 1, as a class attribute of an agent or a response.

    Parameters
    ----------
    meaning : str
        A few words, shown when the model is printed.
    prior : str or PyMC distribution
        Of the population's centre, on the natural scale. It is cut to the range from 0 to 1.
    fixed : float, optional
        Hold it at this value unless the user frees it.
    follows : str, optional
        Keep it equal to this other parameter unless the user frees it.
    by_subject : bool, default True
        Whether subjects differ in it by default.

    Returns
    -------
    Parameter
        The model's functions read its value as `p.NAME`. Formulas act on its logit.

    Examples
    --------
    >>> alpha = tw.Rate("learning rate", "Beta(2, 2)")
    """
    return Parameter(meaning, as_prior(prior, meaning).within(UNIT), UNIT, **settings)


def Positive(meaning: str, prior: Any = "LogNormal(1.1, 1)", **settings: Any) -> Parameter:
    """Declare a parameter that is 0 or more, as a class attribute of an agent or a response.

    Parameters
    ----------
    meaning : str
        A few words, shown when the model is printed.
    prior : str or PyMC distribution
        Of the population's centre, on the natural scale. It is cut at 0.
    fixed : float, optional
        Hold it at this value unless the user frees it.
    follows : str, optional
        Keep it equal to this other parameter unless the user frees it.
    by_subject : bool, default True
        Whether subjects differ in it by default.

    Returns
    -------
    Parameter
        The model's functions read its value as `p.NAME`. Formulas act on its logarithm.

    Examples
    --------
    >>> beta = tw.Positive("inverse temperature", "Gamma(2, 0.5)")
    """
    return Parameter(meaning, as_prior(prior, meaning).within(POSITIVE), POSITIVE, **settings)


def Real(meaning: str, prior: Any = "Normal(0, 1)", **settings: Any) -> Parameter:
    """Declare a parameter of either sign, as a class attribute of an agent or a response.

    Parameters
    ----------
    meaning : str
        A few words, shown when the model is printed.
    prior : str or PyMC distribution
        Of the population's centre, on the natural scale.
    fixed : float, optional
        Hold it at this value unless the user frees it.
    follows : str, optional
        Keep it equal to this other parameter unless the user frees it.
    by_subject : bool, default True
        Whether subjects differ in it by default.

    Returns
    -------
    Parameter
        The model's functions read its value as `p.NAME`. Formulas act on the value itself.

    Examples
    --------
    >>> bonus = tw.Real("added to a novel option", fixed=0.0)
    """
    return Parameter(meaning, as_prior(prior, meaning).within(REAL), REAL, **settings)


def family_of(name: str) -> str:
    """`mean` for `mean[0]`."""
    return name.partition("[")[0]


def setting_for(name: str, settings: Mapping[str, Any]) -> Any:
    """A setting given for this parameter or for its whole array, or None."""
    return settings.get(name, settings.get(family_of(name)))


@dataclass(frozen=True)
class Draws:
    """Several sets of parameter values, computed for the rows asked for so that no table-sized array is needed.

    `at(rows)` maps each name to natural values of shape (1, count), or (len(rows), count) where they differ between
    those rows.
    """

    count: int
    at: Callable[[np.ndarray], dict[str, np.ndarray]]
    per_trial: frozenset[str] = frozenset()  # the names that may change within a sequence
    # Where a fit drew the paths of walks: for the rows of one whole sequence, arrays of shape (len(rows), count).
    paths: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None

    def on(self, rows: np.ndarray) -> "Draws":
        """For a table of these rows alone, without the paths."""
        return Draws(self.count, lambda own: self.at(rows[own]), self.per_trial)

    @classmethod
    def single(cls, values: Mapping[str, Any]) -> "Draws":
        """One set: a number, or one value a table row, for each name."""
        return cls.of({name: np.reshape(value, (-1, 1)) for name, value in values.items()}, 1)

    @classmethod
    def of(cls, values: Mapping[str, Any], count: int) -> "Draws":
        """From arrays that broadcast to (table rows, count)."""
        arrays = {name: np.atleast_2d(np.asarray(value, dtype=float)) for name, value in values.items()}
        per_trial = frozenset(name for name, array in arrays.items() if len(array) > 1)
        return cls(count, lambda rows: {n: a[rows] if n in per_trial else a for n, a in arrays.items()}, per_trial)
