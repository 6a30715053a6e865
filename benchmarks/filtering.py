"""iFEP on the rat against the `particles` package running the same model, on one core."""

import time
from unittest import mock

import numpy as np
import particles
from common import SHARED, one_core, show
from scipy.special import entr, expit, log_expit

import trialwise as tw
from trialwise.inference.particle import swarm

COUNT = 100_000


class ReCU2023(particles.FeynmanKac):
    """Columns: alpha, volatility, beta, info_weight, then each arm's mean, then each arm's precision."""

    def __init__(self, trials):
        super().__init__(len(trials))
        self.choice, self.reward, self.rng = trials.choice, trials.reward, np.random.default_rng(1)

    def M0(self, N):
        statics = self.rng.uniform([0.04, 0.2, 0, -15], [0.06, 0.7, 50, 15], (N, 4))
        return np.asfortranarray(np.column_stack([statics, np.zeros((N, 2)), np.full((N, 2), 0.01)]))

    def M(self, t, xp):
        x, arm = np.array(xp, order="F"), self.choice[t - 1]
        variance = 1 / x[:, 6:] + x[:, 1:2]
        x[:, 4 + arm] += x[:, 0] * variance[:, arm] * (self.reward[t - 1] - expit(x[:, 4 + arm]))
        belief = expit(x[:, 4 + arm])
        x[:, 6:] = 1 / variance
        x[:, 6 + arm] += belief * (1 - belief)
        x[:, 3] += self.rng.standard_normal(len(x))
        return x

    def logG(self, t, xp, x):
        mean, belief = x[:, 4:6], expit(x[:, 4:6])
        curvature = 0.5 * belief * (1 - belief) * (1 / x[:, 6:] + x[:, 1:2])
        q = np.clip(belief + curvature * (1 - 2 * belief), 1e-9, 1 - 1e-9)
        gain = entr(q) + entr(1 - q) - entr(belief) - entr(1 - belief) + curvature * (1 + (1 - 2 * belief) * mean)
        preference = x[:, 2:3] * q + x[:, 3:4] * gain
        return log_expit((2 * self.choice[t] - 1) * (preference[:, 1] - preference[:, 0]))


def timed(function):
    began = time.process_time()
    return function(), time.process_time() - began


def run():
    rat = tw.read_trials(SHARED / "data" / "rat.csv")

    def peer(count=COUNT):
        run = particles.SMC(fk=ReCU2023(rat), N=count, resampling="systematic", collect="off")
        run.run()
        return run.logLt

    def ours():
        return tw.fit("recu-2023", rat, "particle", seed=1, progress=False)

    def filter_alone():
        """What the peer does: no rejuvenation, and no moments for the smoother."""
        model, rng = tw.model("recu-2023"), np.random.default_rng(1)
        with mock.patch.object(swarm, "REPLAY_BELOW", 0):
            own = swarm.Swarm(
                model.player(rat), [*model.free_parameters(rat).values()], np.arange(len(rat)), COUNT, rng
            )
            own.run(None)
        return own.log_evidence

    with one_core():
        peer(100), tw.null_test(ours(), 10, seed=1, rivals=False, progress=False)
        runs = [[timed(each) for each in (peer, filter_alone, ours)] for _ in range(5)]
        (other, alone, whole), (evidence, own, fit) = (
            np.min([[t for _, t in run] for run in runs], axis=0),
            (r for r, _ in runs[0]),
        )
        null = timed(lambda: tw.null_test(fit, 1000, seed=1, rivals=False, progress=False))[1]
    rows = [
        ("particles", other, evidence),
        ("ours, the same work", alone, own),
        ("ours, the whole fit", whole, fit.log_evidence),
    ]
    columns = "filter", "ns a particle and step", "ratio", "log evidence"
    table = [(name, seconds * 1e9 / COUNT / len(rat), other / seconds, f"{value:.2f}") for name, seconds, value in rows]
    show("iFEP", [dict(zip(columns, row, strict=True)) for row in table])
    print(f"The 1,000-run null test takes {null:.1f} CPU s, as long as {null / other:.1f} of the peer's filters.")


if __name__ == "__main__":
    run()
