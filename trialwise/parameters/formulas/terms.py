"""A formula's terms as columns: the contrasts that are sampled, and the effects that are shown."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from trialwise.errors import InputError
from trialwise.parameters.formulas.codings import Coding, Numbers, coding_of, product
from trialwise.parameters.formulas.parsing import Component, Formula, Term

MOST_COLUMNS = 5000  # of one formula's common terms; checking them takes time as their cube


class Terms:
    """`common` lists the terms with every margin: an interaction, and each of its parts.

    `added` are the margins that the formula lacked and no coding of its own terms supplies. Without them the answer
    would depend on a covariate's origin.
    """

    def __init__(self, formula: Formula, frame: pd.DataFrame) -> None:
        self.formula = formula
        self.codings: dict[Component, Coding] = {each: coding_of(each, frame, formula) for each in formula.components}
        self.common: list[Term] = []
        self.added: list[Term] = []
        self._shown: list[tuple[Term, Component | None]] = []  # each with the factor that is coded at every level
        for term in sorted(formula.common, key=len):
            self._include(term)
        if (count := sum(map(self.size, self.common))) > MOST_COLUMNS:
            raise InputError(
                f"formula {formula.text!r} has {count:,} effects, past the limit of {MOST_COLUMNS:,}. "
                "Write a factor with so many levels as a group, (1|name)."
            )

    def _include(self, term: Term) -> None:
        while missing := [each for each in margins(term) if {*each} not in map(set, self.common)]:
            # In phase + phase:group, the groups are compared within each phase, which covers their own margin.
            rest = [each for each in term if each not in missing[0]]
            nested = len(missing) == 2 and len(rest) == 1 and not self.codings[rest[0]].is_numeric
            if len(missing) == 1 or nested:
                self.common += missing
                self._shown.append((term, rest[0] if nested else None))
                return
            self._include(missing[0])
            self.added.append(missing[0])

    def size(self, term: Term) -> int:
        return math.prod(len(self.codings[each].labels) for each in term)

    def name(self, term: Term) -> str:
        return ":".join(sorted(each.name for each in term))

    def spans(self) -> dict[str, slice]:
        """Where each common term's contrasts stand."""
        ends = np.cumsum([self.size(term) for term in self.common], dtype=int).tolist()
        return {self.name(term): slice(end - self.size(term), end) for term, end in zip(self.common, ends, strict=True)}

    def labels(self, term: Term, whole: Component | None = None) -> list[str]:
        def own(component: Component) -> list[str]:
            coding = self.codings[component]
            if component != whole or isinstance(coding, Numbers):
                return coding.labels
            return [f"{coding.name}[{level}]" for level in coding.levels]

        return [":".join(parts) for parts in itertools.product(*map(own, term))]

    def _earlier(self, component: Component, term: Term) -> list[Coding]:
        """The simpler functions of the same covariates that also stand in this one's place, as x does for x²."""

        def complexity(each: Component) -> tuple[int, str]:
            return len(each.code), each.code

        return [
            coding
            for other, coding in self.codings.items()
            if isinstance(coding, Numbers)
            and other.covariates == component.covariates
            and complexity(other) < complexity(component)
            and {*term, other} - {component} in map(set, self.common)
        ]

    def contrasts(self, term: Term, frame: pd.DataFrame) -> sparse.csr_array:
        return product([self.codings[each].contrasts(frame, self._earlier(each, term)) for each in term], len(frame))

    def unit(self, term: Term) -> float:
        """For a term of one column, what turns its contrast into the user's unit."""
        return math.prod(self.codings[each].unit(self._earlier(each, term)) for each in term)

    def common_contrasts(self, frame: pd.DataFrame) -> sparse.csr_array:
        return side_by_side([self.contrasts(term, frame) for term in self.common], len(frame))

    def to_effects(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The matrix from contrasts to shown effects, with their names. `cells` are the conditions that occur."""
        labels = [label for term, whole in self._shown for label in self.labels(term, whole)]
        parts = [
            product([self._columns(each, cells, each == whole) for each in term], len(cells))
            for term, whole in [((), None), *self._shown]
        ]
        shown = side_by_side(parts, len(cells)).toarray()
        lengths = np.maximum(np.linalg.norm(shown, axis=0), 1e-300)
        basis, triangle = np.linalg.qr(shown / lengths)
        _refuse_confounds(triangle, ["the intercept", *labels], self.formula)
        solution = linalg.solve_triangular(triangle, basis.T @ self.common_contrasts(cells))
        solution[np.abs(solution) < 1e-12 * np.abs(solution).max(axis=0, initial=0)] = 0
        return pd.DataFrame((solution / lengths[:, None])[1:], labels)

    def _columns(self, component: Component, frame: pd.DataFrame, whole: bool) -> sparse.csr_array:
        coding = self.codings[component]
        if whole and not isinstance(coding, Numbers):
            return sparse.eye_array(len(coding.levels), format="csr")[coding.codes(frame)]
        return coding.shown(frame)

    def conditions(self, frame: pd.DataFrame) -> dict[str, list]:
        """Each covariate's levels, the reference first; for a continuous one, its mean and one sd above."""
        found = {}
        for name, column in frame.items():
            values = column.drop_duplicates().sort_values()
            own = {each: coding for each, coding in self.codings.items() if each.covariates == (name,)}
            stepwise = [coding for coding in own.values() if not isinstance(coding, Numbers)]
            if stepwise and len(stepwise) == len(own):
                frame_of_values = values.to_frame()
                steps = pd.DataFrame([coding.codes(frame_of_values) for coding in stepwise]).T.drop_duplicates()
                is_other = stepwise[0].encoding.any(axis=1)[steps[0]] & (not stepwise[0].is_numeric)
                found[str(name)] = list(values.iloc[steps.index[np.argsort(is_other, kind="stable")]])
            elif len(values) == 2 or column.dtype == "category":
                found[str(name)] = list(values)
            else:
                mean, sd = column.mean(), column.std(ddof=0)
                found[str(name)] = [mean, min(mean + sd, column.max())]
        return found


def margins(term: Term) -> Iterator[Term]:
    """Every part of a term, from the smallest up to itself."""
    for size in range(1, len(term) + 1):
        yield from reversed(list(itertools.combinations(term, size)))


def side_by_side(parts: Sequence[sparse.csr_array], rows: int) -> sparse.csr_array:
    return sparse.hstack(parts, format="csr") if parts else sparse.csr_array((rows, 0))


def _refuse_confounds(triangle: np.ndarray, names: Sequence[str], formula: Formula) -> None:
    for index, name in enumerate(names):
        if index < len(triangle) and abs(triangle[index, index]) > 1e-9:
            continue
        weights = linalg.solve_triangular(triangle[:index, :index], triangle[:index, index])
        others = ", ".join(np.array(names[:index])[np.abs(weights) > 1e-7])
        cause = f"is confounded with {others}" if others else "occurs on no trial"
        raise InputError(f"formula {formula.text!r}: {name} {cause}, so its effect cannot be told. Drop a term.")
