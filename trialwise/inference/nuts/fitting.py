"""NUTS by nutpie, in coordinates taken from the data: until the draws are good enough, with repairs if need be."""

import contextlib
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.errors import counted
from trialwise.inference.chains import most_draws, refuse_too_many
from trialwise.inference.nuts.attempts import (
    AIMED_ESS,
    FEWEST_DRAWS,
    MOST_SATURATED,
    Attempt,
    Limits,
    Outcome,
    failing,
    long_enough,
    next_attempt,
    repairs_spent,
    slower_than_jumps,
)
from trialwise.inference.nuts.nutpie_run import FEW_UNKNOWNS
from trialwise.inference.nuts.sampling import Sampling
from trialwise.inference.nuts.subject_modes import independent_subjects, only_subjects_vary
from trialwise.inference.objective import Objective
from trialwise.parameters.design import Design
from trialwise.results import posterior
from trialwise.results.correction import corrected
from trialwise.results.fit import Fit

DRAWS = 1000
TUNE, SMALL_TUNE, TUNE_WITH_PATHS = 60, 100, 400
TUNE_BEFORE_JUMPS = 30  # of a large cohort, where a posterior that needs more is handed to the subjects' jumps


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
    # Small posteriors are cheap, and the furthest from Normal.
    is_small = design.size <= FEW_UNKNOWNS
    # Warm-up has little to learn beyond the Laplace approximation, but a sampled walk is only partly in that.
    attempt = Attempt(
        draws or min(DRAWS, max(most_draws(design.size, chains), DRAWS // 2)),
        tune or (TUNE_WITH_PATHS if design.paths else SMALL_TUNE if is_small else TUNE),
        target_accept or (0.9 if is_small else 0.85),
        stops_early=not draws,
    )
    refuse_too_many(design.size, attempt.draws, chains, attempt.tune)
    objective = Objective(design, training)
    can_jump = independent_subjects(design) and training is None
    is_large_cohort = can_jump and only_subjects_vary(design) and objective.is_expensive
    if is_large_cohort and repairs and not (draws or tune or is_small):
        attempt = replace(attempt, tune=TUNE_BEFORE_JUMPS)
    finer = {each.parameter for each in design.blocks.values() if each.kind == "group" and each.dimension != "subject"}
    limits = Limits(draws or DRAWS, most_draws(design.size, chains), can_jump, len(finer) > 1, is_large_cohort)

    sampling = Sampling(objective, chains, cores, rng, progress)
    records: list[dict[str, Any]] = []
    spent = 0.0  # of the repairs
    while True:
        repairable = spent < repairs
        result = None  # an earlier attempt's draws would double the memory
        outcome = _run(sampling, attempt, limits, repairable)
        # The expensive checks wait for draws that may be the last.
        if outcome.sound or not repairable:
            result = _assess(sampling, outcome, reweight=training is None)
            outcome = result.outcome
        records.append(_record(sampling, attempt, outcome))
        following = next_attempt(attempt, outcome, limits) if repairable else None
        if following is None:
            break
        spent += repairs_spent(attempt, outcome)
        attempt = following
    assert result
    groups = {"posterior": result.draws, "sample_stats": result.statistics}
    return Fit.of(design, "nuts", groups, result.problems, {"attempts": records, **result.details})


def _run(sampling: Sampling, attempt: Attempt, limits: Limits, repairable: bool) -> Outcome:
    """Sample until the draws are good enough, call for a repair, or are as many as the attempt allows."""
    sampling.expected_length = math.ceil(FEWEST_DRAWS / sampling.count)
    with contextlib.closing(sampling.run(attempt)) as looks:
        for _ in looks:
            statistics = sampling.statistics()
            outcome = Outcome(
                draws=sampling.effects.shape[1],
                divergences=tuple(statistics["diverging"].sum(axis=1).tolist()),
                saturated=float(statistics["reached_max_treedepth"].mean()),
                rival_peaks=sampling.has_rival_peaks,
            )
            scalars = posterior.population(sampling.design, posterior.as_dataset(sampling.design, sampling.effects))
            outcome = _with_mixing(outcome, posterior.mixing_of_suspects(scalars))
            del scalars  # views of these draws, which would stay in memory beside the next
            if limits.subjects_can_jump and sampling.has_labels:
                # A subject's states may match the others' in a second way, which NUTS can miss without a sign.
                rivals = not attempt.subject_jumps and sampling.has_rival_subject_modes
                outcome = replace(outcome, subjects_have_states=True, rival_subject_modes=rivals)
            if repairable and slower_than_jumps(attempt, outcome, statistics["n_steps"].mean(), limits):
                outcome = replace(outcome, expensive=sampling.fresh_points() is not None)
            if long_enough(outcome) or (repairable and failing(attempt, outcome, limits)):
                break
            sampling.expected_length = int(outcome.draws * AIMED_ESS / outcome.smallest_ess)
    return replace(outcome, imprecise=sampling.imprecise())


def _with_mixing(outcome: Outcome, mixing: pd.DataFrame) -> Outcome:
    return replace(
        outcome,
        largest_r_hat=float(mixing["r_hat"].max()),
        smallest_ess=float(mixing["ess_bulk"].fillna(math.inf).min()),
        unmixed=len(posterior.unmixed(mixing)) > 0,
    )


def _record(sampling: Sampling, attempt: Attempt, outcome: Outcome) -> dict[str, Any]:
    """For the fit's list of attempts."""
    return asdict(attempt) | {
        "draws": outcome.draws,
        "kept_chains": list(attempt.kept_chains),
        "with_jumps": attempt.with_jumps,
        "precision": sampling.sampled.precision,
        "divergences": sum(outcome.divergences),
        "largest_r_hat": outcome.largest_r_hat,
        "smallest_ess": outcome.smallest_ess,
        "gradients": int(sampling.statistics()["n_steps"].sum()),
    }


@dataclass(frozen=True, eq=False)
class _Result:
    draws: xr.Dataset
    statistics: xr.Dataset
    outcome: Outcome
    problems: list[str]
    details: dict[str, Any]


def _assess(sampling: Sampling, outcome: Outcome, reweight: bool) -> _Result:
    design, effects = sampling.design, sampling.effects
    statistics = sampling.statistics()
    # A faulty trajectory counts, whether or not reweighting keeps its draw.
    problems = _divergence_problem(design, effects, statistics["diverging"]) + _saturation_problem(outcome.saturated)
    problems += sampling.peak_problem()
    if outcome.imprecise:
        problems.append("The chains went where single precision is too rough: allow a repair, which uses double.")
    details = sampling.peak_details()

    effects, check = corrected(design, effects, sampling.rng) if reweight else (effects, {})
    if check:
        details["grid_check"] = check
    if (kept := check.pop("kept", None)) is not None:
        statistics = {name: np.take_along_axis(each, kept, axis=1) for name, each in statistics.items()}
    draws = posterior.as_dataset(design, effects)
    mixing = posterior.mixing(posterior.population(design, draws))
    problems += posterior.mixing_problem(mixing)

    if outcome.rival_subject_modes:
        problems.append("Some subject's states match the others' in two ways, which were not weighed: allow a repair.")

    variables = {name: (posterior.SAMPLE, each) for name, each in statistics.items()}
    by_draw = xr.Dataset(variables, {name: draws[name] for name in posterior.SAMPLE})
    return _Result(draws, by_draw, _with_mixing(outcome, mixing), problems, details)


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
        f"{counted(int(diverging.sum()), 'divergent transition')}, mostly where {worst} is "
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
