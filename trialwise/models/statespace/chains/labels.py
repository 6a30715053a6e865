"""Which state is which: first guesses, and one labelling for all draws, chains and subjects."""

import itertools
from abc import abstractmethod

import numpy as np
import pandas as pd

from trialwise.models.state_labels import common_orders, rising
from trialwise.models.statespace.arrays import Arrays, ArraySpec
from trialwise.models.statespace.chains.discrete import DiscreteStates
from trialwise.models.statespace.chains.emissions import Emission
from trialwise.models.statespace.series import Series
from trialwise.parameters.declarations import family_of, setting_for


class HiddenStates(DiscreteStates):
    """States that are known only by what they emit, so that their labels are a matter of choice."""

    @property
    @abstractmethod
    def emissions(self) -> list[Emission]: ...

    def _order_key(self, arrays: Arrays) -> np.ndarray:
        first = self.emissions[0]
        return first.order_key(first.own(self._at_means(arrays)))


def first_weights(
    series: Series, columns: int, states: int, attempt: int, ordered: bool, rng: np.random.Generator
) -> np.ndarray:
    """(rows, states): a rough share of each row for each state, by its values or by its place in time."""
    values, count = series.values[:, :columns], len(series)
    values = pd.DataFrame(values).fillna(pd.DataFrame(values).median()).fillna(0.0).to_numpy()
    values = (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-300)
    if ordered:
        position = (series.step + 0.5) / series.sequences.lengths[series.sequence]
        state = (
            np.searchsorted(np.sort(rng.random(states - 1)), position) if attempt else (position * states).astype(int)
        )
    elif attempt == 0:
        state = np.argsort(np.argsort(values[:, 0], kind="stable")) * states // count
    elif attempt % 3 == 0:  # stretches of time tell apart states that differ in more than their means
        stretches = rng.permutation(np.arange(3 * states) % states)
        state = np.empty(count, int)
        state[series.sequences.rows] = stretches[
            np.searchsorted(np.sort(rng.random(3 * states - 1)), np.arange(count) / count)
        ]
    else:  # the nearest of some rows that lie far apart, or that are merely distinct
        state, distance = np.zeros(count, int), np.full(count, np.inf)
        for k in range(states):
            appeal = np.ones(count) if k == 0 else (distance if attempt % 3 == 1 else distance > 0) + 1e-300
            new = ((values - values[rng.choice(count, p=appeal / appeal.sum())]) ** 2).sum(axis=1)
            state, distance = np.where(new < distance, k, state), np.minimum(new, distance)
    weights = np.eye(states)[state]
    return np.where(weights.any(axis=0), weights, 1 / count)


def _permuted(spec: ArraySpec, array: np.ndarray, order: np.ndarray) -> np.ndarray:
    return array[order][:, order] if "next_state" in spec.axes else array[order]


def _signatures(model: HiddenStates, with_priors: bool) -> Arrays:
    """For each entry, a number that is equal where the model treats two entries alike."""
    signatures = {}
    for name, spec in model.specs.items():
        marks = []
        for index in np.ndindex(spec.shape):
            scalar = spec.scalar_name(index) if with_priors else ""
            formula = setting_for(scalar, model.formulas)
            own = sorted(
                (key.partition(":")[2], str(each))
                for key, each in model.priors.items()
                if key.partition(":")[0] == scalar
            )
            treatment = family_of(scalar), formula and formula.text.partition("~")[2], own
            held = f"{spec.template[index]:.10g}"  # dividing a row by its sum rounds each row differently
            marks.append(repr((held, scalar and (spec.scalar(index).prior, treatment))))
        signatures[name] = pd.factorize(np.array(marks))[0].reshape(spec.shape)
    return signatures


class Symmetry:
    """The relabellings that leave a model as it is: any within a class of states, after turning or mirroring all."""

    def __init__(self, model: HiddenStates, with_priors: bool) -> None:
        self.specs, self.signatures = model.specs, _signatures(model, with_priors)
        same = np.arange(model.options["states"])
        self.classes = same.copy()
        for j, k in itertools.combinations(same, 2):
            is_unjoined = self.classes[j] == j and self.classes[k] == k
            if is_unjoined and self.allows(_swapped(same, j, k)):
                self.classes[k] = j
        turns = [np.roll(each, shift) for each in (same, same[::-1]) for shift in same]
        self.turns = [each for each in turns if self.allows(each)] if self.classes.any() else [same]
        self.mixtures = [each for each in model.emissions if each.has_components]

    def allows(self, order: np.ndarray) -> bool:
        return all((_permuted(self.specs[n], marks, order) == marks).all() for n, marks in self.signatures.items())

    def best(self, cost: np.ndarray) -> np.ndarray:
        """The allowed order with the least total of cost[new label, old label]."""
        from scipy.optimize import linear_sum_assignment

        apart = np.where(self.classes[:, None] == self.classes, 0.0, np.inf)
        orders = [turn[linear_sum_assignment(cost[:, turn] + apart)[1]] for turn in self.turns]
        return min(orders, key=lambda order: cost[np.arange(len(order)), order].sum())

    def sorted_components(self, arrays: Arrays, moved: Arrays) -> Arrays:
        """`moved`, with each state's interchangeable components in the order of their means in `arrays`."""
        moved = dict(moved)
        for emission in self.mixtures:
            mean = emission.own(arrays)["mean"]
            alike = np.ones(len(mean), bool)
            for marks in emission.own(self.signatures).values():
                alike &= (marks == marks[:, :1]).reshape(len(mean), -1).all(axis=1)
            order = np.argsort(mean.reshape(*mean.shape[:2], -1)[..., 0] * alike[:, None], axis=1, kind="stable")
            states = np.arange(len(mean))[:, None]
            moved |= emission.suffixed({name: each[states, order] for name, each in emission.own(moved).items()})
        return moved

    def applied(self, arrays: Arrays, order: np.ndarray) -> Arrays:
        return {name: _permuted(spec, arrays[name], order) for name, spec in self.specs.items()}


def _swapped(order: np.ndarray, j: int, k: int) -> np.ndarray:
    swapped = order.copy()
    swapped[[j, k]] = order[[k, j]]
    return swapped


def arranged(model: HiddenStates, arrays: Arrays, for_sampling: bool) -> Arrays:
    """With states in rising order or, where priors tell them apart, in the order that those favour."""
    symmetry = Symmetry(model, with_priors=False)
    arrays = symmetry.sorted_components(arrays, arrays)
    order = rising(model._order_key(arrays), symmetry.best)
    if model.priors or (for_sampling and model.options["dirichlet"]):
        parameters, classes = model.free_parameters(None), symmetry.classes
        pairs = [(j, k) for j, k in itertools.combinations(range(len(order)), 2) if classes[j] == classes[k]]

        def density(order: np.ndarray) -> float:
            values = model._to_scalars(symmetry.applied(arrays, order))
            with np.errstate(all="ignore"):
                terms = [each.prior.log_density(each.link(values[name])) for name, each in parameters.items()]
            return float(np.nan_to_num(terms, nan=-1e9, neginf=-1e9).sum())

        while True:
            better = max((_swapped(order, *pair) for pair in pairs), key=density, default=order)
            if density(better) <= density(order) + 1e-3:
                break
            order = better
    return symmetry.applied(arrays, order)


def _profile(model: HiddenStates, arrays: Arrays) -> np.ndarray:
    """(states, features): what tells a state from the others."""
    arrays = model._at_means(arrays)
    features = [np.diag(arrays["transition"])[:, None]]
    for name, spec in model.specs.items():
        if name not in ("initial", "transition"):
            features.append(spec.comparable(arrays[name]).reshape(len(arrays[name]), -1))
    return np.hstack(features)


def relabelling(model: HiddenStates, centres: dict[str, np.ndarray]) -> np.ndarray | None:
    """Match each draw's states to the draws' common centre, in turn, until that settles; then sort the centre's."""
    symmetry = Symmetry(model, with_priors=True)
    if len(set(symmetry.classes)) == len(symmetry.classes) and len(symmetry.turns) == 1 and not symmetry.mixtures:
        return None
    position, count = {name: at for at, name in enumerate(centres)}, len(next(iter(centres.values())))
    stacked = model._from_scalars({name: np.asarray(each)[:, None] for name, each in centres.items()})
    draws = [{name: stacked[name][draw % len(stacked[name]), 0] for name in model.specs} for draw in range(count)]
    index = {
        n: np.reshape([position.get(each, -1) for each in b.constraint.names], b.shape) for n, b in model.specs.items()
    }
    sources = [symmetry.sorted_components(each, index) for each in draws]
    draws = [symmetry.sorted_components(each, each) for each in draws]
    profiles = np.array([_profile(model, each) for each in draws])
    keys = np.array([model._order_key(each) for each in draws])
    orders = common_orders(profiles, keys, symmetry.best)
    targets = np.concatenate([each.ravel() for each in index.values()])
    result = np.tile(np.arange(len(position)), (count, 1))
    for draw, (source, order) in enumerate(zip(sources, orders, strict=True)):
        moved = np.concatenate([each.ravel() for each in symmetry.applied(source, order).values()])
        result[draw, targets[targets >= 0]] = moved[targets >= 0]
    return result
