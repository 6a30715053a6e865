"""The agents' equations as plain loops with numerical integrals. They share no code with the package."""

import numpy as np
import pandas as pd
from scipy.special import entr, expit, softmax

Z = np.linspace(-9, 9, 3001)
NORMAL = np.exp(-(Z**2) / 2) / np.exp(-(Z**2) / 2).sum()


def random_table(seed, lengths=(30,), arms=2, untidy=False):
    rng, labels = np.random.default_rng(seed), ["left", "right"] if arms == 2 else list("abcdefghij"[:arms])
    size = sum(lengths)
    table = pd.DataFrame(
        {
            "session": np.repeat(np.arange(len(lengths)), lengths),
            "trial": np.concatenate([np.arange(each) for each in lengths]),
            "choice": pd.Categorical(rng.choice(labels, size), labels),
            "reward": rng.integers(2, size=size).astype(float),
            "forced": False,
        }
    )
    if untidy:
        table["forced"] = rng.random(size) < 0.15
        table.loc[rng.random(size) < 0.1, "reward"] = np.nan
        table.loc[(rng.random(size) < 0.1) & (table["trial"] > 0), "choice"] = np.nan
    return table


def _trials(table):
    """For each sequence, its rows as (position, arm, reward, scored), without the misses."""
    for _, own in table.groupby("session"):
        rows = zip(own.index, own["choice"].cat.codes, own["reward"], ~own["forced"], strict=True)
        yield [row for row in rows if row[1] >= 0]


def _chances(preference, last, stickiness, bias, lapse):
    arms = preference.shape[-1]
    logits = preference + stickiness * (np.arange(arms) == last) + np.r_[0, np.broadcast_to(bias, arms - 1)]
    return lapse / arms + (1 - lapse) * softmax(logits, axis=-1)


def q_learning(table, alpha, forgetting, beta, stickiness=0, bias=0, lapse=0, alpha_unrewarded=None, value0=0):
    result, arms = np.zeros(len(table)), len(table["choice"].cat.categories)
    alpha, beta = np.broadcast_to(alpha, len(table)), np.broadcast_to(beta, len(table))
    for sequence in _trials(table):
        value, last = np.full(arms, float(value0)), -1
        for row, arm, reward, scored in sequence:
            result[row] = scored * np.log(_chances(beta[row] * value, last, stickiness, bias, lapse)[arm])
            rate = alpha[row] if reward > 0 or alpha_unrewarded is None else alpha_unrewarded
            learned, value, last = value[arm] + rate * (reward - value[arm]), value * (1 - forgetting), arm
            if not np.isnan(reward):
                value[arm] = learned
    return result


def recu(table, alpha, volatility, beta, info_weight, drift=0, stickiness=0, bias=0, lapse=0, reversion=0):
    """The log-likelihood by row, and the walk's smoothed mean and sd, from a dense grid."""
    result, arms = np.zeros((3, len(table))), len(table["choice"].cat.categories)
    walk = np.linspace(-40, 40, 321) * drift if drift else np.zeros(1)
    moves = np.exp(-0.5 * ((walk - (1 - reversion) * walk[:, None]) / (drift or 1)) ** 2)
    moves /= moves.sum(axis=1, keepdims=True)
    for sequence in _trials(table):
        mean, precision, last, mass, kept = np.zeros(arms), np.full(arms, 0.1), -1, 1.0 * (walk == 0), []
        for row, arm, reward, scored in sequence:
            variance = 1 / precision + volatility
            chance = expit(mean[:, None] + np.sqrt(variance)[:, None] * Z)
            q = chance @ NORMAL
            gain = entr(q) + entr(1 - q) - (entr(chance) + entr(1 - chance)) @ NORMAL
            preference = beta * q + (info_weight + walk[:, None]) * gain
            likelihood = _chances(preference, last, stickiness, bias, lapse)[:, arm] ** scored
            result[0, row] = np.log(mass @ likelihood)
            kept.append((row, filtered := mass * likelihood / (mass @ likelihood), likelihood))
            mass, precision, last = filtered @ moves, 1 / variance, arm
            if not np.isnan(reward):
                mean[arm] += alpha * variance[arm] / (1 + alpha * variance[arm] / 4) * (reward - expit(mean[arm]))
                precision[arm] += expit(mean[arm]) * expit(-mean[arm])
        later = np.ones(len(walk))
        for row, filtered, likelihood in reversed(kept):
            smoothed = filtered * later / (filtered @ later)
            result[1:, row] = smoothed @ walk, np.sqrt(max(smoothed @ walk**2 - (smoothed @ walk) ** 2, 0))
            later = moves @ (later * likelihood)
            later /= later.max()
    return result
