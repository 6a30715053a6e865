"""The bandit agents on the mice of Trepka et al. (2021), by held-out sessions: python validation/league.py [LABEL ...]

Every fifth session of each mouse is held out. Each agent is fitted to the rest with its default priors and
(1|subject), by two short NUTS chains. Agents whose walks must be sampled have too many unknowns for that here, and are
fitted mouse by mouse with the particle filter. A held-out session scores the log of its mean likelihood over draws.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import trialwise as tw
from trialwise.models.registry import agents_for
from trialwise.parameters.declarations import Draws

MICE = Path(__file__).parents[2] / "shared" / "data" / "mice.csv.gz"
VARIANTS = {f"kalman {rule}": ("kalman", {"rule": rule}) for rule in ("ucb", "thompson", "hybrid")}
NUTS = {"chains": 2, "cores": 1, "tune": 250, "draws": 300, "repairs": 0}
PARTICLE = {"method": "particle", "particles": 16_000, "draws": 150}


def split(trials):
    number = trials.session - pd.Series(trials.session).groupby(trials.subject).transform("min").to_numpy()
    return trials.select(number % 5 != 4), trials.select(number % 5 == 4)


def held_out(fit, test, count):
    """The log predictive density of each test session. A subject's parameters are those of its first fitted row."""
    first_rows = np.unique(fit.trials.subject, return_index=True)[1]
    twin = first_rows[[fit.trials.subjects.index(name) for name in test.subjects]][test.subject]
    fitted, totals = fit.draws(count), np.zeros((test.session.max() + 1, count))
    for rows, values in fit.model.pointwise(test, Draws(count, lambda rows: fitted.at(twin[rows]))):
        np.add.at(totals, test.session[rows], values)
    return logsumexp(totals, axis=1) - np.log(count)


def league(trials, labels):
    # Short chains miss the effective size that estimates need, but serve to predict. The table has R-hat.
    warnings.filterwarnings("ignore", "The fit did not converge")
    train, test = split(trials)
    tw.fit("biased-coin", test, seed=1, progress=False, **NUTS)  # so that no entrant pays for the imports
    rows, scores = {}, {}
    for label in labels:
        name, options = VARIANTS.get(label, (label, {}))
        model = tw.model(name, **options)
        by_particles, began = bool(model.sampled_paths(train)), time.process_time()
        fit = tw.fit(model, train, seed=1, progress=False, **(PARTICLE if by_particles else NUTS))
        seconds = time.process_time() - began
        scores[label] = held_out(fit, test, 8 if by_particles else 100)
        rows[label] = {
            "parameters": len(model.free_parameters(train)),
            "elpd": scores[label].sum(),
            "seconds": seconds,
            "r_hat": np.nan if by_particles else fit.summary().r_hat.max(),
        }
        print(f"{label}: {scores[label].sum():,.1f} in {seconds:.1f} s", *fit.problems, file=sys.stderr, flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd", ascending=False)
    # Sessions of one mouse are not independent, so the standard error is over mice.
    owner = test.subject[np.unique(test.session, return_index=True)[1]]
    by_subject = pd.DataFrame(scores).groupby(owner).sum()
    behind = by_subject.sub(by_subject[table.index[0]], axis=0)
    table["behind"], table["se"] = behind.sum(), behind.std() * np.sqrt(len(behind))
    table["per trial"] = np.exp(table.elpd / (test.choice >= 0).sum())
    print(f"{len(train):,} trials fitted; {len(test):,} held out, in {len(owner)} sessions", file=sys.stderr)
    return table


if __name__ == "__main__":
    mice = tw.read_trials(MICE)
    result = league(mice, sys.argv[1:] or [*agents_for(mice), *VARIANTS])
    print(
        "| agent | parameters a mouse | elpd | behind the best (se) | chance given to a choice | fit, CPU s | R-hat |"
    )
    print("|---|---|---|---|---|---|---|")
    for label, row in result.iterrows():
        name, _, rule = label.partition(" ")
        r_hat = "particles" if np.isnan(row.r_hat) else f"{row.r_hat:.2f}"
        print(
            f"| {f'`{name}` {rule}'.strip()} | {row.parameters:.0f} | {row.elpd:,.0f} "
            f"| {row.behind:,.0f} ({row.se:.0f}) | {row['per trial']:.4f} | {row.seconds:.0f} | {r_hat} |"
        )
