"""One labelling of states across draws."""

import numpy as np

import trialwise as tw


def test_a_mixtures_states_are_matched_where_no_single_weight_tells_them_apart():
    model = tw.model("agent-mixture", agents="q-learning,choice-kernel", states=3)
    trials = tw.read_trials(tw.model("biased-coin").simulate(tw.tasks.blocks(trials=10), seed=0, bias=0))
    rng = np.random.default_rng(0)
    truth = {"q_learning_weight": [4.0, 1.1, 1.0], "choice_kernel_weight": [0.0, 3.0, 0.0]}
    shuffles = rng.permuted(np.tile(np.arange(3), (200, 1)), axis=1)
    centres = {name: np.full(200, 0.5) for name in model.free_parameters(trials)}
    for family, weights in truth.items():
        centres |= {f"{family}[{z + 1}]": rng.normal(np.take(weights, shuffles[:, z]), 0.2) for z in range(3)}
    values = np.take_along_axis(np.column_stack(list(centres.values())), model.relabelling(trials, centres), axis=1)
    after = dict(zip(centres, values.T, strict=True))
    for family, weights in truth.items():
        for z, weight in enumerate(weights, 1):
            assert np.abs(after[f"{family}[{z}]"] - weight).max() < 1
