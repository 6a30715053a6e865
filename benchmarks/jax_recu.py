"""ReCU's likelihood in JAX, with the same approximations as ours, arranged to suit XLA."""

import jax
import jax.numpy as jnp
import numpy as np

from trialwise.models.learners.curious import information as mix
from trialwise.models.responses.choice_rule import FINE


def expectations(mean, variance):
    tail, noise = jnp.finfo(mean.dtype).tiny, 0.0
    for width, cdf_weight, entropy_weight in zip(mix.WIDTHS, mix.CDF_WEIGHTS, mix.ENTROPY_WEIGHTS, strict=True):
        precision = jax.lax.rsqrt(width**2 + variance)
        z = jnp.abs(mean) * precision
        bell, t = jnp.exp(-0.5 * z * z), 1 / (1 + mix.TAIL_RATE * z)
        tail += cdf_weight * bell * t * (mix.TAIL[0] + t * (mix.TAIL[1] + t * mix.TAIL[2]))
        noise += entropy_weight * precision * bell
    entropy = -tail * jnp.log(tail) - (1 - tail) * jnp.log(1 - tail)
    return jnp.where(mean < 0, tail, 1 - tail), jnp.maximum(entropy - noise, 0)


def log_likelihood(p, choice, reward, unroll=1, recompute=False, rule=FINE):
    """Parameters are (subjects,), data (trials, subjects). Only what is truly sequential stands in a scan."""
    wrap = jax.checkpoint if recompute else lambda function: function
    nodes, weights = np.r_[rule.nodes, -rule.nodes], np.tile(rule.weights, 2)
    chosen, sign = jnp.stack([1 - choice, choice], axis=1), 2 * choice - 1

    def learn(state, trial):
        (mean, precision), (taken, outcome) = state, trial
        variance = 1 / precision + p["volatility"]
        own, step = (taken * mean).sum(0), p["alpha"] * (taken * variance).sum(0)
        change = step / (1 + step / 4) * (outcome - jax.nn.sigmoid(own))
        belief = jax.nn.sigmoid(own + change)
        return (mean + taken * change, 1 / variance + taken * belief * (1 - belief)), (mean, variance)

    zeros = jnp.zeros(chosen.shape[1:])
    expected, gain = expectations(*jax.lax.scan(wrap(learn), (zeros, zeros + 0.1), (chosen, reward), unroll=unroll)[1])
    slope, previous = gain[:, 1] - gain[:, 0], jnp.concatenate([zeros[:1], sign[:-1]])
    logit = (
        p["beta"] * (expected[:, 1] - expected[:, 0])
        + p["info_weight"] * slope
        + p["stickiness"] * previous
        + p["bias"]
    )

    def observe(state, trial):
        (mean, variance), (logit, slope) = state, trial
        sd = jnp.sqrt(variance + 1e-12)
        chances = jax.nn.sigmoid(logit + slope * (mean + sd * nodes[:, None]))
        total, first, second = jnp.stack([weights * nodes**order for order in range(3)]) @ chances
        shift = first / total
        return (mean + sd * shift, variance * (second / total - shift**2) + p["drift"] ** 2), total

    totals = jax.lax.scan(wrap(observe), (zeros[0], zeros[0]), (sign * logit, sign * slope), unroll=unroll)[1]
    return jnp.log(totals).sum()
