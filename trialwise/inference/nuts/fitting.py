"""NUTS by nutpie, in coordinates taken from the data, repairing itself where a run falls short."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from trialwise.inference.chains import most_draws, refuse_too_many
from trialwise.inference.nuts.attempts import MOST_SATURATED, Attempt, Limits, Outcome, next_attempt
from trialwise.inference.nuts.nutpie_run import FEW_UNKNOWNS
from trialwise.inference.nuts.sampling import Sampling
from trialwise.inference.nuts.subject_modes import Modes, independent_subjects
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design
from trialwise.results import posterior
from trialwise.results.correction import corrected
from trialwise.results.fit import Fit

DRAWS, TUNE = 1000, 400
LARGE_TABLE = 40_000  # trials
RIVAL_WITHIN = 6.0  # nats of a subject's best mode


def fit_nuts(
    design: Design,
    rng: np.random.Generator,
    progress: bool,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    repairs: int = 3,
    training: np.ndarray | None = None,
) -> Fit:
    # On a large table draws are costly and nearly independent, so the first run is half as long.
    divisor = 2 if len(design.trials) >= LARGE_TABLE else 1
    # Small posteriors are cheap, and the furthest from Normal.
    usual_accept = 0.9 if design.size <= FEW_UNKNOWNS else 0.8
    attempt = Attempt(draws or DRAWS // divisor, tune or TUNE // divisor, target_accept or usual_accept)
    refuse_too_many(design.size, attempt.draws, chains, attempt.tune)
    can_jump = independent_subjects(design) and training is None
    finer = {each.parameter for each in design.blocks.values() if each.kind == "group" and each.dimension != "subject"}
    limits = Limits(draws or DRAWS, most_draws(design.size, chains), can_jump, has_ridges=len(finer) > 1)

    sampling = Sampling(Objective(design, training), chains, cores, rng, progress)
    records = []
    while True:
        sampling.run(attempt)
        result = _assess(sampling, attempt, limits, reweight=training is None)
        records.append(result.record)
        following = next_attempt(attempt, result.outcome, limits)
        if following is None or len(records) > repairs:
            break
        attempt = following
        del result  # its draws would double the memory of the next attempt
    groups = {"posterior": result.draws, "sample_stats": result.statistics}
    return Fit.of(design, "nuts", groups, result.problems, {"attempts": records, **result.details})


@dataclass(frozen=True, eq=False)
class _Result:
    draws: xr.Dataset
    statistics: xr.Dataset
    outcome: Outcome
    problems: list[str]
    record: dict[str, Any]  # for the fit's list of attempts
    details: dict[str, Any]


def _assess(sampling: Sampling, attempt: Attempt, limits: Limits, reweight: bool) -> _Result:
    design, effects = sampling.design, sampling.effects
    statistics = sampling.statistics()
    # A faulty trajectory counts, whether or not reweighting keeps its draw.
    diverging = statistics["diverging"]
    saturated = float(statistics["reached_max_treedepth"].mean())
    problems = _divergence_problem(design, effects, diverging) + _saturation_problem(saturated)
    problems += sampling.peak_problem()
    details = sampling.peak_details()
    gradients = int(statistics["n_steps"].sum())

    effects, check = corrected(design, effects, sampling.rng) if reweight else (effects, {})
    if check:
        details["grid_check"] = check
    if (kept := check.pop("kept", None)) is not None:
        statistics = {name: np.take_along_axis(each, kept, axis=1) for name, each in statistics.items()}
    draws = posterior.as_dataset(design, effects)
    mixing = posterior.mixing(posterior.population(design, draws))
    unmixed = posterior.unmixed(mixing)
    problems += posterior.mixing_problem(mixing)

    # A subject's states may match the others' in a second way, which NUTS can miss without a sign.
    rival_subject_modes = (
        limits.subjects_can_jump
        and sampling.has_labels
        and not attempt.subject_jumps
        and Modes(sampling.objective, effects.reshape(-1, design.size), sampling.rng).any_rival(RIVAL_WITHIN)
    )
    if rival_subject_modes:
        problems.append("Some subject's states match the others' in two ways, which were not weighed: allow a repair.")

    outcome = Outcome(
        divergences=tuple(diverging.sum(axis=1).tolist()),
        saturated=saturated,
        largest_r_hat=float(mixing["r_hat"].max()),
        unmixed_ess=float(unmixed["ess_bulk"].min()) if len(unmixed) else None,
        rival_peaks=sampling.has_rival_peaks,
        rival_subject_modes=rival_subject_modes,
    )
    record = asdict(attempt) | {
        "kept_chains": list(attempt.kept_chains),
        "with_jumps": attempt.with_jumps,
        "divergences": int(diverging.sum()),
        "largest_r_hat": outcome.largest_r_hat,
        "smallest_ess": float(mixing["ess_bulk"].min()),
        "gradients": gradients,
    }
    variables = {name: (posterior.SAMPLE, each) for name, each in statistics.items()}
    by_draw = xr.Dataset(variables, {name: draws[name] for name in posterior.SAMPLE})
    return _Result(draws, by_draw, outcome, problems, record, details)


def _divergence_problem(design: Design, effects: np.ndarray, diverging: np.ndarray) -> list[str]:
    if not diverging.any():
        return []
    blocks = [block for block in design.blocks.values() if block.kind in ("centre", "effect", "sd")]
    values = {block.name: effects[..., block.span.start] for block in blocks}
    for parameter in design.parameters:
        values |= design.shown_effects(parameter, effects)
    shifts = {name: (each[diverging].mean() - each.mean()) / (each.std() + 1e-300) for name, each in values.items()}
    worst = max(shifts, key=lambda name: abs(shifts[name]))
    return [
        f"{diverging.sum()} divergent transition(s), mostly where {worst} is "
        f"{'high' if shifts[worst] > 0 else 'low'}. The posterior likely has a cliff or funnel there: "
        "narrow that prior, or fix or pool the parameter."
    ]


def _saturation_problem(share: float) -> list[str]:
    if share <= MOST_SATURATED:
        return []
    return [
        f"{share:.0%} of trajectories were cut short at the largest tree depth. The posterior likely has a long, "
        "thin ridge: fix one of the parameters that trade off, or narrow its prior."
    ]
