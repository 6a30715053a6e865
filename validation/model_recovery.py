"""Can the one-step-ahead likelihood tell drifting ReCU, drifting Q-learning and static Q-learning apart?

python validation/model_recovery.py evidence|loo RUNS [FOLDER to resume from]
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

import trialwise as tw
from trialwise.diagnostics.batches import quiet_fit, run_batch
from trialwise.diagnostics.recovery.studies import Source

TASK = tw.tasks.blocks([0.8, 0.2], trials=1000, block_length=50)
HABITS = {"stickiness": "Normal(0, 0.3)", "bias": "Normal(0, 0.2)"}
# Away from where the models coincide: the walks are wide enough to see, and forgetting differs from alpha.
TRUTH = {
    "recu": {
        "alpha": "Uniform(0.3, 0.8)",
        "volatility": "Uniform(0.3, 0.6)",
        "beta": "Uniform(3, 5)",
        "info_weight": "Normal(0, 3)",
        "drift": "Uniform(0.5, 0.8)",
    },
    "q-drift": {
        "alpha": "Uniform(0.25, 0.5)",
        "beta": "Uniform(2, 4)",
        "drift_alpha": "Uniform(0.08, 0.12)",
        "drift_beta": "Uniform(0.06, 0.1)",
    },
    "q-learning": {"alpha": "Uniform(0.4, 0.7)", "forgetting": "Uniform(0.05, 0.15)", "beta": "Uniform(3, 5)"},
}

FITTING = {
    "evidence": {"method": "particle", "particles": 32_000},
    "loo": {"draws": 600, "tune": 300, "cores": 1, "repairs": 1},
}
STILL = {"q-drift": {"drift_alpha": 0, "drift_beta": 0}, "recu": {"drift": 0}}


def confusion(criterion, runs, folder):
    truth = {name: own | HABITS for name, own in TRUTH.items()}
    result = tw.recover_models(list(TRUTH), TASK, runs, truth, criterion, seed=1, folder=folder, **FITTING[criterion])
    print(result.confusion.round(2), result.inversion.round(2), sep="\n\n")
    print(result.table.groupby("fitted")["converged"].mean().round(2), flush=True)


def nested(criterion, drifting, number, rng):
    """The hard case: the drifting model's lead on static data that it can match exactly, by taking no steps."""
    static = tw.model(drifting, fixed=STILL[drifting])
    truth = {name: each for name, each in TRUTH[drifting].items() if name not in static.fixed}
    source = Source(static, TASK, truth | HABITS)
    trials = source.draw(source.design(), rng)[1]
    fits = [quiet_fit(model, trials, rng, **FITTING[criterion]) for model in (drifting, static)]
    return float(np.subtract(*(tw.pointwise_scores(fit, criterion)["elpd"].sum() for fit in fits)))


if __name__ == "__main__":
    criterion, runs = sys.argv[1], int(sys.argv[2])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(sys.argv[3] if sys.argv[3:] else temporary)
        confusion(criterion, runs, folder / criterion)
        for name in STILL:
            job = functools.partial(nested, criterion, name)
            leads = np.array(run_batch(job, runs // 2, seed=2, folder=folder / f"{criterion}-{name}"))
            print(
                f"{name} leads its static form on {(leads > 0).sum()} of {len(leads)} static agents: "
                f"by {leads.mean():.1f} nats on average, and {leads.max():.1f} at most."
            )
