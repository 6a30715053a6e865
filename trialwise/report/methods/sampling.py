"""How the estimates were made and judged."""

from collections.abc import Iterator
from importlib.metadata import version

from trialwise.errors import counted
from trialwise.inference.nuts.attempts import ESS_TO_STOP
from trialwise.report.wording import drifting, in_words
from trialwise.results.fit import Fit
from trialwise.results.posterior import LARGEST_R_HAT, SMALLEST_ESS
from trialwise.results.storage.saving import LIBRARIES

FITTED_BY = {
    "nuts": "the No-U-Turn sampler (Hoffman & Gelman 2014) in nutpie",
    "pymc": "a sampler of our choice in PyMC",
    "smc": "sequential Monte Carlo with tempering",
    "particle": "a self-organising particle filter (Konaka & Honda 2023)",
    "mle": "maximum likelihood",
}
WITH_JUMPS = "Hamiltonian Monte Carlo with jumps between modes"
RIVALS = (
    "To test curiosity, we fitted the table again with a constant curiosity beside forgetting, habit and other "
    "learners, and set the population's weight of information against a t distribution, two-sided at 0.05."
)


def sampler(fit: Fit) -> Iterator[str]:
    attempts = fit.info.get("attempts") or [{}]
    last = attempts[-1]
    by = WITH_JUMPS if last.get("with_jumps") else FITTED_BY[fit.method]
    if fit.method == "pymc":
        yield f"We fitted the model by {by}. Any terms that were added to it there are not described here."
    else:
        yield f"We fitted the model by {by}, with seed {fit.info['seed']}."
    if last.get("with_jumps"):
        yield _jumps(last)
    elif len(attempts) > 1:
        yield f"Sampling fell short at first, and went on from where it had stopped, in {len(attempts)} runs in all."
    if fit.method != "mle":
        yield _draws(fit, attempts)
    if last.get("stops_early"):
        yield (
            "The chains were judged at preset lengths, and could stop once they had converged with a bulk effective "
            f"sample size of {ESS_TO_STOP:g}."
        )
    if last.get("precision") == "single":
        yield "While sampling, the likelihood was computed in single precision, after a check against double."
    yield from _walks(fit)


def _jumps(attempt: dict) -> str:
    modes = []
    if attempt.get("peak_jumps"):
        modes.append("the modes of the whole posterior")
    if attempt.get("subject_jumps", True):
        modes.append("distant values of each subject's parameters (Neal's ensemble MCMC)")
    return (
        "The No-U-Turn sampler (Hoffman & Gelman 2014) mixed slowly or left modes unweighed, so its draws were "
        "discarded; those reported come from Hamiltonian trajectories of random length, alternating with jumps that "
        f"leave the posterior unchanged, between {' and between '.join(modes)}."
    )


def _draws(fit: Fit, attempts: list[dict]) -> str:
    sizes = fit.tree["posterior"].sizes
    text = "Estimates are posterior means with central 95% intervals, from "
    text += f"{counted(sizes['chain'], 'chain')} of {counted(sizes['draw'], 'draw')}"
    if "tune" in attempts[0]:
        text += f", after a warm-up of {attempts[0]['tune']:,} iterations"
    if "target_accept" in attempts[-1] and not attempts[-1].get("with_jumps"):
        text += f", at a target acceptance of {attempts[-1]['target_accept']:g}"
    return f"{text}."


def _walks(fit: Fit) -> Iterator[str]:
    if not drifting(fit) or fit.method == "particle":
        return
    if fit.by_particles:
        yield "Walks that could not be integrated out were sampled, one step a trial."
        return
    yield "Walks were integrated out of the likelihood by carrying a Normal approximation from trial to trial."
    if check := fit.info.get("grid_check"):
        corrected = ", and the draws were corrected to it" if check.get("corrected") else ""
        yield f"That approximation was checked against an exact grid{corrected}."


def judgement(fit: Fit) -> Iterator[str]:
    if fit.method in ("nuts", "pymc"):
        yield (
            f"Convergence required no divergence, an R-hat of at most {LARGEST_R_HAT} and a bulk effective sample size "
            f"of at least {SMALLEST_ESS} for every population parameter (Vehtari et al. 2021)."
        )
    yield f"The fit {'converged' if fit.converged else 'did not converge'}."
    if "rivals" in fit.info:
        yield RIVALS
    versions = fit.info.get("versions") or {each: version(each) for each in LIBRARIES}
    yield f"We used {in_words(f'{name} {number}' for name, number in versions.items())}."
