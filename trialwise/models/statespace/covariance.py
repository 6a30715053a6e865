"""Covariance matrices as a model's arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trialwise.errors import InputError
from trialwise.models.statespace.arrays import ROUNDING, ArraySpec, Index, fitted_to, numbers
from trialwise.models.statespace.kernels.constraints import COVARIANCE
from trialwise.parameters.declarations import Parameter
from trialwise.parameters.priors import POSITIVE, Prior


@dataclass(frozen=True, eq=False)
class Covariance(ArraySpec):
    """Covariance matrices in the last two axes or, if not `full`, variances.

    The scalars are sds, named `sd`, and partial correlations, each given the variables before its second.
    """

    sd: str = "sd"
    full: bool = True
    definite: bool = False
    kind = COVARIANCE

    @property
    def inner(self) -> int:
        return self.shape[-1] if self.full else 1

    @property
    def correlation(self) -> str:
        return self.name.replace("covariance", "correlation")

    @property
    def reported_whole(self) -> bool:
        return self.full

    def hidden_scalars(self) -> list[str]:
        return [self.correlation] if self.full else []

    def comparable(self, array: np.ndarray) -> np.ndarray:
        return np.log(self.variances(array))

    def is_variance(self, index: Index) -> bool:
        return not self.full or index[-1] == index[-2]

    def variances(self, array: np.ndarray) -> np.ndarray:
        return np.diagonal(array, axis1=-2, axis2=-1) if self.full else array

    def scalar_name(self, index: Index) -> str:
        if self.is_variance(index):
            return self.entry(index[: len(index) - self.full], self.sd)
        return self.entry(index, self.correlation) if index[-1] < index[-2] and self.free[index] else ""

    def scalar(self, index: Index) -> Parameter:
        if self.is_variance(index):
            return replace(super().scalar(index), domain=POSITIVE)
        prior = Prior.of("Uniform", -1, 1)
        return Parameter("partial correlation", prior, prior.link, by_subject=self.by_subject)

    @cached_property
    def constants(self) -> np.ndarray:
        sds = np.abs(self.template) ** 0.5
        return np.where(np.eye(self.inner, dtype=bool), sds, self.template) if self.full else sds

    def scalars(self, natural: np.ndarray) -> np.ndarray:
        if not self.full:
            return np.sqrt(natural)
        sd, diagonal = np.sqrt(self.variances(natural)), np.eye(self.inner, dtype=bool)
        factor = np.linalg.cholesky(correlations(natural) + 1e-12 * diagonal)
        rest = np.cumsum(factor[..., ::-1] ** 2, axis=-1)[..., ::-1]
        return np.where(diagonal, sd[..., None], (factor / np.sqrt(rest.clip(1e-300))).clip(-1 + 1e-10, 1 - 1e-10))

    def aliases(self) -> tuple[str, ...]:
        return self.name, self.sd

    def fixable_names(self, index: Index) -> list[str]:
        return [self.entry(index), self.scalar_name(index)] if self.is_variance(index) else [self.entry(index)]

    def shaped(self, name: str, value: Any, places: Mapping[int, Any]) -> np.ndarray:
        array, side = numbers(name, value), self.shape[-1]
        vector = self.shape[: len(self.shape) - self.full]
        if name == self.sd:
            array = fitted_to(name, array, vector, places)
            if (wrong := array < 0).any():
                raise InputError(f"{self.place(wrong, name)} must not be negative, but is {array[wrong][0]:g}.")
            array = array**2
        elif self.full and array.ndim and array.shape != vector:
            return fitted_to(name, array, self.shape, places)
        elif array.shape == (*vector, side) and side > 1 and len(vector) > 1 and not self.full:
            if np.nan_to_num(array * (1 - np.eye(side))).any():
                raise InputError(f"{name} has entries off its diagonal. Allow them with the option covariance='full'.")
            array = np.diagonal(array, axis1=-2, axis2=-1)[None]
        else:
            array = fitted_to(name, array, vector, places)
        return np.where(np.eye(side, dtype=bool), array[..., None], 0.0) if self.full else array

    def holding(self, given: Mapping[str, Any], default: np.ndarray | None = None) -> ArraySpec:
        if self.full and self.sd in given:  # fixing the sds leaves the correlations free
            variances = self.shaped(self.sd, given[self.sd], {})[0]
            given = {name: value for name, value in given.items() if name != self.sd}
            given.setdefault(self.name, np.where(np.eye(self.inner), variances, np.nan))
        return super().holding(given, default)

    def hold_entry(self, held: np.ndarray, index: Index, given: Mapping[str, Any]) -> None:
        super().hold_entry(held, index, given)
        if self.full and self.entry(index) in given:
            held[(*index[:-2], index[-1], index[-2])] = held[index]
        if self.is_variance(index) and (name := self.scalar_name(index)) in given:
            sd = fitted_to(name, numbers(name, given[name]), (), {})[0]
            held[index] = sd * abs(sd)

    def checked(self, array: np.ndarray) -> np.ndarray:
        variances = self.variances(super().checked(array))
        if (wrong := (variances <= 0) if self.definite else (variances < 0)).any():
            need = "above 0" if self.definite else "0 or more"
            raise InputError(
                f"{self.name} makes {self.place(wrong, self.sd)}² {variances[wrong][0]:g}. It must be {need}."
            )
        if not self.full or self.inner == 1:
            return array
        mirrored = array.swapaxes(-1, -2)
        bound = np.sqrt(variances[..., None] * variances[..., None, :])
        wrong = (np.isnan(array) != np.isnan(mirrored)) | (abs(array - mirrored) > ROUNDING * np.nan_to_num(bound))
        if wrong.any():
            raise InputError(f"{self.name} is not symmetric: {self.place(wrong)} differs from its mirror image.")
        whole = ~np.isnan(array).any(axis=(-1, -2))
        lowest = np.linalg.eigvalsh(correlations(np.where(whole[..., None, None], array, np.eye(self.inner))))[..., 0]
        wrong = (lowest < (1e-14 if self.definite else -1e-10)) | (abs(array) > bound * (1 + 1e-10)).any(axis=(-1, -2))
        if wrong.any():
            kind = "positive definite" if self.definite else "positive semi-definite"
            raise InputError(f"{self.place(wrong)} is not {kind}. Make the entries off its diagonal smaller.")
        return (array + mirrored) / 2


def correlations(covariance: np.ndarray) -> np.ndarray:
    """A variable of no variance is correlated with none."""
    sd = np.sqrt(np.abs(np.diagonal(covariance, axis1=-2, axis2=-1)))
    sd = np.where(sd > 0, sd, np.inf)
    return np.where(np.eye(sd.shape[-1], dtype=bool), 1.0, covariance / sd[..., None] / sd[..., None, :])
