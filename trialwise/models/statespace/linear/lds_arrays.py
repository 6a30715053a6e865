"""A linear dynamical system's arrays: what is fixed by default, their priors, and where EM starts."""

from dataclasses import replace

import numpy as np

from trialwise.models.statespace import m_step
from trialwise.models.statespace.arrays import Arrays, ArraySpec, Axes
from trialwise.models.statespace.centring import Centring, at_mean_name
from trialwise.models.statespace.covariance import Covariance
from trialwise.models.statespace.series import Series
from trialwise.models.statespace.settings import ArrayModel
from trialwise.parameters.declarations import family_of


def _held(model: ArrayModel, spec: ArraySpec, default: np.ndarray) -> ArraySpec:
    """Fixed at `default`, but for what the user fixes, frees, or gives a prior or a formula."""
    freed = {*model.free, *model.formulas, *(name.partition(":")[0] for name in model.priors)}
    default = np.array(np.broadcast_to(default, spec.shape))
    for index in np.ndindex(spec.shape if freed else 0):
        if freed & {spec.name, spec.entry(index), at_mean_name(spec.entry(index))}:
            default[index] = np.nan
    return spec.holding(model.fixed, default)


def state_scale(model: ArrayModel, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How far each state ranges, judged by its fixed loadings or else by its fixed noise."""
    spread = model._scale(*model.options["observed"]).spread
    with np.errstate(divide="ignore"):
        through_loadings = np.nan_to_num(spread[:, None] / np.abs(loadings), nan=np.inf, posinf=np.inf).min(axis=0)
    fallback = np.where(np.diag(noise) > 0, 2 * np.sqrt(np.diag(noise)), np.median(spread))
    return np.where(np.isfinite(through_loadings), through_loadings, fallback)


def _drift(model: ArrayModel, transition: ArraySpec, centre: np.ndarray, size: np.ndarray, located: bool) -> ArraySpec:
    """`transition_offset`, with a prior under which a state at its `centre` stays about there.

    `located` says that the state has to carry the columns' means.
    """
    states = len(centre)
    spec = ArraySpec("transition_offset", "the state's drift", {"state": range(states)}, (), fallback=0.0)
    spec = _held(model, spec, np.zeros(1))
    unknown = transition.free.any(axis=1)
    spec = spec.centred(Centring(unknown & located, "transition", np.arange(states)[:, None], centre), model)
    assert spec.centring
    centred = spec.centring.entries
    mean = np.where(unknown, centred * centre, centre - np.nan_to_num(transition.template) @ centre)
    return replace(spec, prior=("Normal", mean, np.where(unknown & ~centred, np.hypot(size, centre), size)))


def specs(model: ArrayModel) -> list[ArraySpec]:
    """A change of the state's basis would leave the likelihood as it is, so by default the first columns anchor it.

    Likewise only one offset can be told from the state, and neither if the dynamics are given.
    """
    options, scale = model.options, model._scale(*model.options["observed"])
    states, columns = range(options["states"]), options["observed"]
    state: Axes = {"state": states}
    column: Axes = {"column": columns}
    fixed = {family_of(name) for name in model.fixed}

    def covariance(name: str, meaning: str, axes: Axes, typical: np.ndarray, by_subject: bool = True) -> ArraySpec:
        ((axis, labels),) = axes.items()
        diagonal = f"{name}_covariance" in options["diagonal"]
        held = np.where(np.eye(len(labels), dtype=bool) | (not diagonal), np.nan, 0.0)
        prior = "LogNormal", np.log(typical), 1.0 if name == "emission" else 1.5
        axes = axes | {f"other_{axis}": labels}
        return Covariance(
            f"{name}_covariance", meaning, axes, prior, by_subject=by_subject, held=held, sd=f"{name}_sd"
        ).holding(model.fixed)

    noise = covariance("transition", "", state, np.ones(len(states))).template
    anchor, lower = np.eye(len(columns), len(states)), np.tri(len(columns), len(states), -1, dtype=bool)
    anchor[lower if "transition_covariance" in options["diagonal"] else slice(len(states), None)] = np.nan
    if (np.diag(noise) > 0).any() and "transition" not in fixed:
        anchor[:] = np.nan
    loadings = _held(model, ArraySpec("emission", "", column | state, ()), anchor).template
    size = state_scale(model, loadings, noise)
    shift = np.nan if not fixed & {"transition", "initial_mean"} and "transition_offset" not in model.free else 0.0
    prior = "Normal", scale.centre, 2 * scale.spread
    offset = ArraySpec("emission_offset", "observation at a state of zero", column, prior, fallback=0.0)
    offset = _held(model, offset, np.array(shift))
    left = np.where(offset.free, 0.0, scale.centre - offset.template)
    centre = np.linalg.lstsq(np.nan_to_num(loadings), left)[0]  # the state that gives the columns their means
    if not np.isfinite(loadings).all():  # that state could then be anywhere this far out
        known, reach = False, np.hypot(size, size * np.abs(left / scale.spread).max())
    elif model.coding == "format-2":
        known, reach = False, np.hypot(size, centre)
    else:
        known, reach = True, size
    dynamics = "Normal", 0.5 * np.eye(len(states)), 0.7 * size[:, None] / size
    transition = ArraySpec(
        "transition", "weight of the last state", state | {"last_state": states}, dynamics, square=True
    )
    transition = transition.holding(model.fixed)
    steps = size * np.median(scale.noise / scale.spread) / 2
    loading_prior = "Normal", 0.0, 2 * scale.spread[:, None] / size
    start = [
        ArraySpec("initial_mean", "mean of the first state", state, ("Normal", centre, 2 * reach)).holding(model.fixed),
        covariance("initial", "sd of the first state", state, size, by_subject=False),
    ]
    return [
        *start[: 2 * (options["initial"] == "free")],
        transition,
        _drift(model, transition, centre * known, reach, known and not offset.free.all()),
        covariance("transition", "sd of the state's step", state, steps),
        ArraySpec("emission", "loading on a state", column | state, loading_prior, held=loadings),
        offset,
        covariance("emission", "sd of an observation", column, 0.7 * scale.noise),
    ]


def guess(model: ArrayModel, series: Series, attempt: int, rng: np.random.Generator) -> Arrays:
    specs, scale = model.specs, model._scale(*model.options["observed"])
    states, template = model.options["states"], specs["emission"].template
    size = state_scale(model, template, specs["transition_covariance"].template)
    standard = np.nan_to_num((series.values - scale.centre) / scale.spread)
    # Each state starts as the data's column of the same number, and any further ones as noise.
    loadings = rng.normal(0, 0.3 if attempt else 0.05, template.shape)
    correlation = standard.T @ standard / len(standard)
    loadings[:, : len(template)] += correlation[:, :states] / min(states, len(template)) ** 0.5
    arrays = {"emission": specs["emission"].filled(loadings * scale.spread[:, None] / size)}
    arrays["emission_offset"] = specs["emission_offset"].filled(scale.centre)
    memory = rng.uniform(0.2, 0.98, states) if attempt else np.linspace(0.9, 0.5, states)
    mixing = rng.normal(0, 0.2 / states, (states, states)) * size[:, None] / size * (1 - np.eye(states))
    arrays["transition"] = specs["transition"].filled(np.diag(memory) + mixing)
    mean_state = np.linalg.lstsq(arrays["emission"], scale.centre - arrays["emission_offset"])[0]
    arrays["transition_offset"] = specs["transition_offset"].filled(mean_state - arrays["transition"] @ mean_state)
    share = rng.uniform(0.1, 0.9) if attempt else 0.5
    variances = {"transition": share * (1 - memory**2) * size**2, "emission": (1 - share) * scale.noise**2}
    if "initial_mean" in specs:
        arrays["initial_mean"] = specs["initial_mean"].filled(mean_state)
        variances["initial"] = size**2 + (mean_state - arrays["initial_mean"]) ** 2
    for name, variance in variances.items():
        spec = specs[f"{name}_covariance"]
        assert isinstance(spec, Covariance)
        arrays[spec.name] = m_step.first_covariance(spec, variance)
    return arrays
