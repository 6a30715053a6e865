"""iFEP, the self-organising particle filter: each particle carries the agent's state, its walks and its parameters."""

import numpy as np
import xarray as xr

from trialwise.errors import InputError, counted, whole_number
from trialwise.inference.optimise.edges import names_by_unit, never_touched
from trialwise.inference.particle.swarm import Swarm
from trialwise.models.protocols import HasPlayer
from trialwise.parameters.design import Design
from trialwise.progress import track
from trialwise.results import posterior, smoother
from trialwise.results.fit import Fit

MOST_PARTICLES = 10_000_000
MOST_DRAWS = 1_000_000
MOST_VALUES = 100_000_000  # draws × parameters × subjects
COLLAPSED_BELOW = 100  # effective particles


def fit_particle(
    design: Design, rng: np.random.Generator, progress: bool, *, particles: int = 100_000, draws: int = 4000
) -> Fit:
    if not isinstance(design.model, HasPlayer):
        raise InputError(
            f"the particle filter is for agents; {design.model.name} has an exact one. Use 'nuts' or 'smc'."
        )
    if particles > MOST_PARTICLES:
        raise InputError(f"{particles:,} particles is past the limit of {MOST_PARTICLES:,}. Use fewer.")
    whole_number("draws", draws, 1, min(MOST_DRAWS, MOST_VALUES // design.size))
    player = design.model.player(design.trials)
    parameters = list(design.parameters.values())
    subjects = design.trials.subjects
    # One Normal cannot hold a walk that feeds the beliefs, or one whose width is itself unknown. For those, `latents`
    # smooths given each draw of the parameters: by particle ancestry, or exactly.
    known_widths = not any(walk.sd in design.parameters for walk in player.walks)
    nearly_normal = player.walks and not player.sampled and known_widths
    moments = smoother.Moments(player, len(parameters)) if nearly_normal else None
    rows = player.sequences.rows
    owner = design.trials.subject[rows]
    by_subject = np.split(rows[np.argsort(owner, kind="stable")], np.bincount(owner, minlength=len(subjects)).cumsum())
    effects = np.empty((draws, len(parameters), len(subjects)))
    evidence = np.zeros(len(subjects))
    smallest_ess = np.zeros(len(subjects))
    repaired = []
    for subject in track(range(len(subjects)), "Filtering", progress):
        swarm = Swarm(player, parameters, by_subject[subject], particles, rng)
        swarm.run(moments)
        if not swarm.verify():
            repaired.append(subjects[subject])
            moments = None  # they are those of the filter that went astray
        effects[:, :, subject] = swarm.draw(draws)
        evidence[subject] = swarm.log_evidence
        smallest_ess[subject] = swarm.smallest_ess
    problems = []
    if smallest_ess.min() < COLLAPSED_BELOW:
        problems.append(
            f"The filter's weights collapsed onto {counted(round(smallest_ess.min()), 'effective particle')} "
            f"for subject {subjects[smallest_ess.argmin()]}, so its intervals and evidence are not to be trusted. "
            "The priors likely leave out the values that the data need: widen them, use more particles, or use "
            "method='nuts'."
        )
    groups = {
        "posterior": posterior.as_dataset(design, effects.reshape(1, draws, -1)),
        "filter": xr.Dataset(
            {"log_evidence": ("subject", evidence), "smallest_ess": ("subject", smallest_ess)},
            {"subject": list(subjects)},
        ),
    }
    if len(subjects) > 1:  # a single subject's summary is its posterior, which `informed` qualifies
        groups["filter"]["not_estimated"] = "subject", names_by_unit(design, never_touched(design))
    if moments:
        groups["smoother"] = moments.as_dataset()
    details = {"log_evidence": float(evidence.sum()), "repaired_subjects": repaired}
    return Fit.of(design, "particle", groups, problems, details)
