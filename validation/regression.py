"""tw.regress on real neurons, and on simulated signals for which the claim is true or false.

`python validation/regression.py [FOLDER]` keeps the fit of the rats in FOLDER, and uses it again.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter

import trialwise as tw

TASKS = Path(__file__).parents[2] / "shared" / "data" / "tasks"
VALUES = ["value_1", "value_2"]
FORMULA = "count ~ value_1 + value_2"
PAIRINGS = 5
rng = np.random.default_rng(1)


def rat_fit() -> tw.Fit:
    folder = Path(sys.argv[1]) if sys.argv[1:] else None
    if folder and folder.exists():
        return tw.load_fit(folder)
    fit = tw.fit("q-learning", TASKS / "rat_spikes_trials.csv.gz", seed=1, draws=500, cores=1)
    if folder:
        fit.save(folder)
    return fit


def plain_p(data: pd.DataFrame) -> np.ndarray:
    """Ordinary least squares on the two values: (neurons, 2)."""
    found = []
    for _, own in data.groupby("neuron"):
        design = np.column_stack([own[VALUES], np.ones(len(own))])
        slopes, squares, *_ = np.linalg.lstsq(design, own["count"])
        errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (len(own) - 3))
        found.append(2 * stats.t.sf(np.abs(slopes / errors)[:2], len(own) - 3))
    return np.array(found)


def shares(result: pd.DataFrame) -> str:
    limits = [("p", 0.05), ("p", 0.01), ("q", 0.05), ("p_beyond_previous", 0.05)]
    return ", ".join(f"{name} < {limit} {(result[name].dropna() < limit).mean():.1%}" for name, limit in limits)


def found_and_covered(result: pd.DataFrame, slope: float) -> str:
    covered = (result["lower"] < slope) & (slope < result["upper"])
    return (
        f"found {(result['p'] < 0.05).mean():.1%}, covered {covered.mean():.1%}, mean slope {result['mean'].mean():.3f}"
    )


def real_neurons() -> None:
    fit = rat_fit()
    spikes = pd.read_csv(TASKS / "rat_spikes.csv.gz").rename(columns={"before_poke": "count"})
    latents = fit.latent_draws(VALUES, 100)
    keys = fit.trials.keys()
    values = keys.assign(**{name: latents[name].mean("draw").to_numpy() for name in VALUES})
    began = time.process_time()
    result = tw.regress(fit, FORMULA, spikes, by="neuron")
    print(f"{spikes['neuron'].nunique()} neurons in {time.process_time() - began:.1f} CPU s. Shares are of slopes.")
    plain = plain_p(spikes.merge(values)) < 0.05
    either = (result["p"] < 0.05).groupby(result["neuron"]).any().mean()
    print(f"own session: plain {plain.mean():.1%} (either value, {plain.any(axis=1).mean():.1%} of neurons)")
    print(f"own session: ours {shares(result)} (either value, {either:.1%} of neurons)")

    sessions = spikes["subject"].max()
    steps = rng.choice(np.arange(1, sessions), PAIRINGS, replace=False)
    strangers = pd.concat(
        spikes.assign(subject=(spikes["subject"] + step - 1) % sessions + 1, neuron=spikes["neuron"] + 1000 * step)
        for step in steps
    ).merge(keys)
    print(f"another session ({PAIRINGS} each): plain {(plain_p(strangers.merge(values)) < 0.05).mean():.1%}")
    for family in ("normal", "poisson"):
        print(f"another session: ours, {family}", shares(tw.regress(fit, FORMULA, strangers, "neuron", family=family)))

    # The truth is one of the fit's draws, and the noise is a real neuron's from another session.
    rows = strangers.merge(keys.reset_index())["index"]
    true = latents["value_1"].to_numpy()[pd.factorize(strangers["neuron"])[0] % 100, rows]
    noise = strangers["count"] / strangers.groupby("neuron")["count"].transform("std")
    for slope in (0.5, 1.0, 3.0):
        result = tw.regress(fit, FORMULA, strangers.assign(count=noise + slope * true), by="neuron")
        print(f"planted {slope} sd a unit of value:", found_and_covered(result.query("term == 'value_1'"), slope))
    last = pd.Series(fit.trials.reward).shift(fill_value=0).to_numpy()[rows]
    print("planted last reward:", shares(tw.regress(fit, FORMULA, strangers.assign(count=noise + last / 2), "neuron")))
    sparse = strangers.assign(count=rng.poisson(0.25 * np.exp(0.4 * drifting((len(true),), 0.98))))
    print("sparse counts, in log rate:", shares(tw.regress(fit, FORMULA, sparse, "neuron", family="poisson")))
    drift = np.exp(drifting((len(true),), 0.98) * 0.4)
    result = tw.regress(
        fit, FORMULA, strangers.assign(count=rng.poisson(3 * drift * np.exp(0.5 * true))), "neuron", family="poisson"
    )
    print("planted 0.5 in log rate:", found_and_covered(result.query("term == 'value_1'"), 0.5))


def drifting(shape: tuple[int, ...], persistence: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], rng.normal(size=shape))


def simulated(subjects: int, trials: int, signals: int) -> None:
    alpha = rng.uniform(0.1, 0.3, (subjects, 1))
    model = tw.model("q-learning", fixed={"forgetting": 0, "stickiness": 0, "bias": 0})
    table = model.simulate(tw.tasks.blocks(trials=trials), subjects, seed=1, alpha=alpha, beta=4.0)
    fit = tw.fit(model, table[["subject", "trial", "choice", "reward"]], seed=1, cores=1)
    shape = signals, len(table)
    white = rng.normal(size=shape)
    noise = white + drifting(shape, 0.98)
    reward, right, trial = (
        table["reward"].to_numpy(),
        (table["choice"] == "right").to_numpy(),
        table["trial"].to_numpy(),
    )
    by_subject = rng.normal(size=(signals, subjects))[:, table["subject"] - 1]
    nothing = {
        "white noise": white,
        "drift and noise": noise,
        "a random walk": white.cumsum(axis=1),
        "bleaching": noise + 8 * np.exp(-trial / 25),
        "sparse counts": rng.poisson(0.05 * np.exp(drifting(shape, 0.98))),
        "reward alone": noise + 3 * reward,
        "spikes at rewards alone": rng.poisson(0.1 + 5 * reward, shape),
        "choice alone": noise + 3 * right,
        "reward on the right alone": noise + 3 * reward * right,
    }
    print(f"\n{subjects} subject(s) of {trials} trials, {signals} signals: share with p < 0.05")
    for latent in ("value_right", "prediction_error"):
        cases = nothing | (
            {"slopes around zero": noise + by_subject * table[latent].to_numpy()} if subjects > 1 else {}
        )
        cases["planted"] = noise + (2 + 0.5 * by_subject * (subjects > 1)) * table[latent].to_numpy()
        data = table.loc[np.tile(table.index, signals), ["subject", "trial"]].assign(
            cell=np.arange(signals).repeat(len(table))
        )
        found = {
            name: tw.regress(fit, f"y ~ {latent}", data.assign(y=each.ravel()), by="cell", draws=50, progress=False)
            for name, each in cases.items()
        }
        planted = found_and_covered(found.pop("planted"), 2.0)
        print(f"{latent}:", "; ".join(f"{name} {(each['p'] < 0.05).mean():.1%}" for name, each in found.items()))
        print(f"{latent}: planted slope of 2 {planted}")


def decoded_path(animals: int, signals: int) -> None:
    """Curiosity changes slowly, and is known only roughly. The signals follow the true path."""
    model = tw.model("recu", fixed={"alpha": 0.5, "volatility": 0.4, "stickiness": 0, "bias": 0})
    results = []
    for animal in range(animals):
        table = model.simulate(tw.tasks.blocks(trials=800), seed=animal, beta=3.0, info_weight=0.0, drift=0.5)
        fit = tw.fit(model, table[["trial", "choice", "reward"]], seed=1, cores=1)
        data = pd.concat(table.assign(cell=number) for number in range(2 * signals))
        data["y"] = (
            rng.normal(size=len(data)) + drifting((len(data),), 0.98) + (data["cell"] >= signals) * data["curiosity"]
        )
        results.append(tw.regress(fit, "y ~ curiosity", data[["trial", "cell", "y"]], by="cell"))
    result = pd.concat(results)
    print(f"\ndecoded curiosity, {animals} animals: drift and noise", shares(result[result["cell"] < signals]))
    print("decoded curiosity: planted slope of 1", found_and_covered(result[result["cell"] >= signals], 1.0))


if __name__ == "__main__":
    real_neurons()
    simulated(subjects=1, trials=400, signals=400)
    simulated(subjects=6, trials=150, signals=200)
    decoded_path(animals=20, signals=20)
