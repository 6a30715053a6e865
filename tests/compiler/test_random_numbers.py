"""The random numbers inside compiled loops, at the limits of rows, lanes and arms."""

import numpy as np
import pytest
from scipy import stats

import trialwise as tw
from trialwise.compiler.expression import symbol
from trialwise.compiler.loops.forward import Forward
from trialwise.compiler.step import Step
from trialwise.data.limits import MAX_ARMS, MAX_ROWS
from trialwise.models.drift import walks
from trialwise.models.play.player import MOST_LANES
from trialwise.models.trial.scope import FIRST_SIMULATION_STREAM

ROWS, LANES = 128, 64
STREAMS = range(FIRST_SIMULATION_STREAM + 1 + MAX_ARMS)


@pytest.fixture(scope="module", params=[(walks.uniform, stats.uniform), (walks.normal, stats.norm)])
def source(request):
    """A loop whose stream is an input, and the distribution that it should have."""
    draw, distribution = request.param
    return Forward(Step(outputs={"drawn": draw(symbol("stream"))})), distribution


@pytest.mark.parametrize("first_row", [0, 2**19, 2**20, MAX_ROWS - ROWS])
@pytest.mark.parametrize("first_lane", [0, MOST_LANES - LANES])
def test_every_stream_has_its_moments_and_is_independent(source, first_row, first_lane):
    loop, distribution = source
    inputs = {
        "random seed": 2.0**52 - 1,
        "row number": (first_row + np.arange(ROWS))[:, None] * float(MOST_LANES),
        "lane number": first_lane + np.arange(LANES, dtype=float),
    }
    drawn = np.array([loop(inputs | {"stream": float(each)}, ROWS, LANES)[0]["drawn"].copy() for each in STREAMS])
    assert len(np.unique(drawn)) == drawn.size
    standard = (drawn - distribution.mean()) / distribution.std()
    noise = 1 / np.sqrt(ROWS * LANES)
    # The covariances hold each stream's variance, and its correlation with every other.
    flat = standard.reshape(len(STREAMS), -1)
    assert np.abs(flat.mean(axis=1)).max() < 5 * noise
    assert np.abs(flat @ flat.T / flat.shape[1] - np.eye(len(STREAMS))).max() < 6.5 * noise
    for neighbours in (standard[:, 1:] * standard[:, :-1], standard[:, :, 1:] * standard[:, :, :-1]):
        assert np.abs(neighbours.mean(axis=(1, 2))).max() < 5 * noise
    assert stats.kstest(drawn[[0, FIRST_SIMULATION_STREAM, -1]].ravel(), distribution.cdf).pvalue > 1e-4


def test_more_agents_than_have_numbers_of_their_own_are_refused():
    with pytest.raises(tw.InputError, match="past the limit of 16,777,216"):
        tw.model("biased-coin").simulate(tw.tasks.constant([0.5, 0.5], 1), subjects=MOST_LANES + 1)
