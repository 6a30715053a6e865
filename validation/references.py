"""Our results beside the published and the exact ones: the rat, the paper's simulation, and Trepka et al.'s fits.

python validation/references.py [rat] [simulation] [evidence] [drift] [paper] [maxima]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise as tw

SHARED = Path(__file__).parents[2] / "shared"
RAT, SIMULATION = SHARED / "data" / "rat.csv", SHARED / "data" / "paper_simulation.csv"


def reference(name):
    return pd.read_csv(SHARED / "reference" / f"{name}.csv")


def path_errors(fit):
    exact, latents = reference("rat_info_weight"), fit.latents()
    mean, sd = (exact[f"{fit.model.name}_{part}"] for part in ("mean", "sd"))
    return (latents["info_weight_mean"] - mean) / sd, latents["info_weight_sd"] / sd - 1


def apart(first, second):
    """The largest difference between two fits' posterior means, in the first's sds."""
    own, other = (fit.summary().set_index("parameter").loc[list(fit.design.parameters)] for fit in (first, second))
    return ((own["mean"] - other["mean"]).abs() / own["sd"]).max()


def rat():
    for name, rows in reference("rat_posterior").groupby("model"):
        fit, errors = tw.fit(name, RAT, seed=1), []
        for row in rows.itertuples():
            draws = fit.tree["posterior"][row.parameter].to_numpy()
            draws, mean, sd = (
                (draws, row.mean, row.sd) if np.isnan(row.log_sd) else (np.log(draws), row.log_mean, row.log_sd)
            )
            errors.append([(draws.mean() - mean) / sd, draws.std() / sd - 1])
        (mean, sd), (path, band) = np.abs(errors).max(axis=0), (each.abs().max() for each in path_errors(fit))
        print(
            f"{name}: worst mean {mean:.2f} sd, sd {sd:.0%}; path {path:.2f} sd, its sd {band:.0%}; "
            f"R-hat {fit.summary()['r_hat'].max():.3f}"
        )
        print(tw.null_test(fit, seed=1, rivals=False), tw.null_test(fit, seed=1), sep="\n")


def simulation():
    latents = tw.fit("recu", SIMULATION, equations="paper", seed=1).latents()
    error = latents["info_weight_mean"] - reference("paper_simulation")["true_info_weight"]
    print(f"decode: RMSE {np.sqrt((error**2).mean()):.2f}, mean sd {latents['info_weight_sd'].mean():.2f}")
    fits = [tw.fit("recu-2023", SIMULATION, method, seed=1) for method in ("nuts", "particle")]
    print(f"recu-2023, particle against NUTS: {apart(*fits):.2f} sd; converged {[fit.converged for fit in fits]}")


def evidence():
    fits = [tw.fit("recu-2023", RAT, "particle", seed=seed) for seed in range(5)]
    paths = [np.sqrt((path_errors(fit)[0] ** 2).mean()) for fit in fits]
    print(
        f"iFEP: log evidence {np.mean([fit.log_evidence for fit in fits]):.2f}; path at worst {max(paths):.2f} sd (RMS)"
    )
    print(f"SMC: log evidence {tw.fit('recu-2023', RAT, 'smc', seed=1).log_evidence:.2f}")


def drift():
    fits = [tw.fit("q-drift", RAT, method, seed=1) for method in ("nuts", "particle")]
    own, other = (fit.latents() for fit in fits)
    paths = {
        name: np.sqrt((((own[f"{name}_mean"] - other[f"{name}_mean"]) / own[f"{name}_sd"]) ** 2).mean())
        for name in ("alpha", "beta")
    }
    print(
        f"q-drift, particle against NUTS: parameters {apart(*fits):.2f} sd; paths (RMS) {paths}; "
        f"{fits[0].info['attempts']}"
    )


def paper():
    keys = ["curiosity", "desired_reward_probability"]
    for arms, theirs in reference("choice_maps").groupby(["p_left", "p_right"]):
        both = tw.paper.choice_map(arms, *(theirs[key].unique() for key in keys), seed=1).merge(theirs, on=keys)
        ours, published = both["share_right_x"], both["share_right_y"]
        print(f"choice map {arms}: mean difference {(ours - published).abs().mean():.3f}, r {ours.corr(published):.3f}")


def maxima():
    model = tw.model("q-learning", free=["alpha_unrewarded"], fixed={"value0": 0.5, "stickiness": 0, "bias": 0})
    fit = tw.fit(model, SHARED / "data" / "mice.csv.gz", "mle", per="session", seed=1)
    both = fit.estimates().merge(reference("mice_session_fits"), on=["subject", "session"])
    gain = both["log_likelihood_x"] - both["log_likelihood_y"]
    print(
        f"maxima: {(gain > -1e-3).sum()} of {len(gain)} as good, {(gain > 1e-3).sum()} better; "
        f"{fit.info['seconds']:.0f} s; {fit.problems}"
    )


if __name__ == "__main__":
    for check in (rat, simulation, evidence, drift, paper, maxima):
        if check.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            check()
