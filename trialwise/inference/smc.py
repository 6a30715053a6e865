"""PyMC's sequential Monte Carlo, which also gives the log evidence."""

import logging

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from trialwise.inference import posterior
from trialwise.inference.cores import available_cores
from trialwise.inference.correction import correct
from trialwise.inference.result import Fit
from trialwise.models.design import Design

LARGEST_EVIDENCE_SPREAD = 1.0  # the sd between chains, in nats


def fit_smc(
    design: Design,
    rng: np.random.Generator,
    progress: bool,
    *,
    draws: int = 2000,
    chains: int = 4,
    cores: int | None = None,
) -> Fit:
    import pymc as pm

    log, level = logging.getLogger("pymc"), logging.getLogger("pymc").level
    log.setLevel(logging.WARNING)
    try:
        trace = pm.sample_smc(
            draws,
            model=design.model.to_pymc(design.trials),
            chains=chains,
            cores=cores or min(chains, available_cores()),
            random_seed=rng.integers(2**31, size=chains).tolist(),
            progressbar=progress,
            compute_convergence_checks=False,
        )
    finally:
        log.setLevel(level)
    if trace.posterior.sizes["chain"] < chains:
        raise KeyboardInterrupt
    stages = trace.sample_stats["log_marginal_likelihood"].to_numpy().reshape(chains, -1)
    evidence = np.array([_last_number(each) for each in stages])
    effects = posterior.relabel(design, design.effects_from(trace.posterior))
    kept, check = correct(design, effects, rng)
    effects = effects if kept is None else np.take_along_axis(effects, kept[..., None], axis=1)
    dataset = posterior.as_dataset(design, effects)
    problems = posterior.mixing_problem(posterior.mixing(posterior.population(design, dataset)))
    if evidence.std() > LARGEST_EVIDENCE_SPREAD:
        problems.append(f"The chains' log evidences differ by {np.ptp(evidence):.1f}. Draw more, or use method='nuts'.")
    exact = check["log_ratio"] if check and len(design.trials.subjects) == 1 else 0.0
    details = {
        "log_evidence": float(logsumexp(evidence) - np.log(chains) + exact),
        "log_evidence_se": float(evidence.std(ddof=min(1, chains - 1)) / np.sqrt(chains)),
    }
    groups = {"posterior": dataset, "sample_stats": xr.Dataset({"log_marginal_likelihood": ("chain", evidence)})}
    return Fit.of(design, "smc", groups, problems, details | ({"grid_check": check} if check else {}))


def _last_number(stages: np.ndarray) -> float:
    """PyMC gives a chain's stages as numbers, or as one list where chains took unequal numbers of them."""
    values = np.hstack(list(stages)).astype(float)
    return float(values[~np.isnan(values)][-1])
