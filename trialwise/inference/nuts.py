"""NUTS by nutpie, in coordinates taken from the data, repairing itself where a run falls short."""

from typing import Any

import numpy as np
import xarray as xr

from trialwise.errors import InputError
from trialwise.inference import posterior
from trialwise.inference.correction import correct
from trialwise.inference.density import Density
from trialwise.inference.jumping import sample_with_jumps
from trialwise.inference.laplace import Laplace
from trialwise.inference.nutpie_run import FEW_UNKNOWNS, sample, spare_cores
from trialwise.inference.objective import Objective
from trialwise.inference.relabelling import relabel
from trialwise.inference.result import Fit
from trialwise.inference.start import starting_effects
from trialwise.inference.subject_modes import Modes, independent_subjects
from trialwise.models.design import Design

MOST_STORED = 400_000_000  # unknowns × draws, at eight bytes each
MOST_GROWTH, MOST_GROWTH_WITH_JUMPS = 4, 12  # a repair takes at most this many times the draws first asked for
DRAWS, TUNE, LARGE_TABLE = 1000, 400, 40_000
NEARLY_MIXED = 1.04  # R-hat
STUCK_BELOW = 0.1  # effective draws a draw; slower than this, subjects are likely caught in modes of their own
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
    asked, storable = draws or DRAWS, MOST_STORED // (design.size * chains)
    # On a large table draws are dear and nearly independent, so the first run is half as long.
    halves = 2 if len(design.trials) >= LARGE_TABLE else 1
    draws, tune = draws or DRAWS // halves, tune or TUNE // halves
    if design.size * draws * chains > MOST_STORED:
        raise InputError(
            f"{design.size:,} unknowns × {draws * chains:,} draws is past the limit of {MOST_STORED:,} stored values. "
            "Ask for fewer draws, fit fewer sessions, or for drifting parameters use method='particle'."
        )
    objective = Objective(design, training)
    laplace, start = Laplace(objective), starting_effects(objective, rng)
    if not np.isfinite(objective.by_slot(start)[0].sum()):
        raise InputError(
            f"{design.model.name} gives {design.trials.source} no probability. Check the fixed values and priors."
        )
    coordinates = laplace(start)
    # Small posteriors are cheap, and the furthest from Normal.
    accept = target_accept or (0.9 if design.size <= FEW_UNKNOWNS else 0.8)
    can_jump = independent_subjects(design) and training is None
    attempts: list[dict[str, Any]] = []
    earlier = None  # draws that mixed poorly, where that may be for lack of jumps between a subject's modes
    sound = None  # draws and their statistics that fell short only in number, and so are kept
    while True:
        fresh = draws - (0 if sound is None else sound[0].shape[1])
        settings = {"draws": fresh, "tune": tune, "chains": chains, "cores": cores, "target_accept": accept}
        if earlier is None:
            with spare_cores(objective, start, chains, cores) as shared:
                effects, statistics = sample(Density(shared, coordinates), rng, progress, settings)
        else:
            effects, statistics = sample_with_jumps(objective, coordinates, earlier, rng, progress, settings)
        if sound is not None:
            effects = np.concatenate([sound[0], effects], axis=1)
            statistics = xr.concat([sound[1], statistics], "draw").assign_coords(draw=np.arange(draws))
        found, effects = effects, relabel(design, effects)
        has_labels = effects is not found
        kept, check = correct(design, effects, rng) if training is None else (None, {})
        effects = effects if kept is None else np.take_along_axis(effects, kept[..., None], axis=1)
        dataset = posterior.as_dataset(design, effects)
        mixing, diverging = posterior.mixing(posterior.population(design, dataset)), statistics["diverging"].to_numpy()
        problems = _divergence_problem(design, found, diverging) + posterior.mixing_problem(mixing)
        divergences = int(diverging.sum())
        attempts.append({"draws": draws, "tune": tune, "target_accept": accept, "divergences": divergences})
        attempts[-1] |= {"smallest_ess": float(mixing["ess_bulk"].min()), "gradients": int(statistics["n_steps"].sum())}
        attempts[-1] |= {"with_jumps": True} if earlier is not None else {}
        if len(attempts) > repairs:
            break
        jumped, worst, poor = earlier is not None, mixing["r_hat"].max(), posterior.unmixed(mixing)
        stuck = can_jump and poor["ess_bulk"].min() < STUCK_BELOW * chains * draws
        if can_jump and has_labels and not (jumped or stuck):
            # A subject's states may match the others' in a second way, which NUTS can miss without a sign.
            stuck = Modes(objective, effects.reshape(-1, design.size), rng).any_rival(RIVAL_WITHIN)
        if not (problems or (stuck and not jumped)):
            break
        if divergences:
            accept = 1 - (1 - accept) / 4
        earlier = effects if jumped or stuck else None
        if len(poor):
            growth = 2 if stuck and not jumped else np.clip(1000 / poor["ess_bulk"].min(), 2, MOST_GROWTH)
            draws = min(int(draws * growth), asked * (MOST_GROWTH_WITH_JUMPS if jumped else MOST_GROWTH), storable)
        if not worst > 1.1 or (has_labels and earlier is not None):
            coordinates = laplace.around((effects if has_labels else found).reshape(-1, design.size))
        nearly = not divergences and jumped == (earlier is not None) and worst < NEARLY_MIXED and draws > found.shape[1]
        sound, tune = ((found, statistics), tune) if nearly else (None, min(2 * tune, max(tune, 1600)))
        del effects, found, dataset
    details = {"attempts": attempts} | ({"grid_check": check} if check else {})
    return Fit.of(design, "nuts", {"posterior": dataset, "sample_stats": statistics}, problems, details)


def _divergence_problem(design: Design, effects: np.ndarray, diverging: np.ndarray) -> list[str]:
    if not diverging.any():
        return []
    blocks = [block for block in design.blocks.values() if block.prior]
    values = effects[..., [block.span.start for block in blocks]]
    apart = (values[diverging].mean(axis=0) - values.mean(axis=(0, 1))) / (values.std(axis=(0, 1)) + 1e-300)
    worst = int(np.abs(apart).argmax())
    return [
        f"{diverging.sum()} divergent transition(s), mostly where {blocks[worst].name} is "
        f"{'high' if apart[worst] > 0 else 'low'}. The posterior likely has a cliff or funnel there: "
        "narrow that prior, or fix or pool the parameter."
    ]
