"""Subjects' draws, and reliability."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import trialwise as tw
from trialwise.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")
QUICK = {"seed": 1, "draws": 500, "chains": 2, "cores": 1, "repairs": 0}


def retest(correlation, subjects=120, trials=30, visits=2):
    """Coins whose biases have exactly this correlation between visits."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(subjects, visits))
    white = np.linalg.qr(normal - normal.mean(axis=0))[0] * np.sqrt(subjects)
    bias = 0.6 * white @ np.linalg.cholesky(correlation + (1 - correlation) * np.eye(visits)).T
    subject, visit, trial = np.indices((subjects, visits, trials)).reshape(3, -1)
    choice = (rng.random(len(trial)) < expit(bias[subject, visit])).astype(int)
    return pd.DataFrame({"subject": subject, "session": visit, "trial": trial, "choice": choice})


def test_subjects_draws_are_in_idata_on_the_natural_scale(fits, tmp_path):
    fit = fits["sticky"]
    posterior, subjects = fit.idata["posterior"], fit.idata["subjects"]
    assert subjects["alpha"].dims == ("chain", "draw", "subject")
    wanted = expit(logit(posterior["alpha"]) + posterior["alpha:offset(subject)"])
    assert_allclose(subjects["alpha"], wanted.sel(subject=subjects["subject"]))
    fit.save(tmp_path)
    assert tw.load_fit(tmp_path).idata["subjects"].equals(subjects)


@pytest.mark.parametrize(("correlation", "visits"), [(0.8, 2), (0.0, 2), (-0.6, 2), (0.6, 3)])
def test_reliability_recovers_a_correlation_that_separate_estimates_shrink(correlation, visits):
    table = retest(correlation, visits=visits)
    found = tw.fit("biased-coin", table, effects="C(session)", **QUICK).reliability().iloc[0]
    assert found["lower"] < correlation < found["upper"]
    assert found["upper"] - found["lower"] < 0.6
    separate = table.groupby(["subject", "session"])["choice"].mean().unstack().corr().iloc[0, 1]
    assert not correlation or abs(found["mean"] - correlation) < abs(separate - correlation)


def test_data_that_say_nothing_do_not_suggest_a_reliable_measure():
    table = retest(0.0, subjects=4, trials=1)
    found = tw.fit("biased-coin", table, effects="session", **QUICK).reliability().iloc[0]
    assert abs(found["mean"]) < 0.25
    assert found["sd"] == pytest.approx(np.sqrt(1 / 3), abs=0.06)


def test_draws_by_condition_and_reliability_from_the_command_line(tmp_path, capsys):
    table = retest(0.5, subjects=8).query("not (subject == 0 and session == 1)")
    fit = tw.fit("biased-coin", table, effects="session", **QUICK)
    means = fit.subject_draws(by="session")["bias"].mean(("chain", "draw")).to_series().dropna()
    assert_allclose(means, fit.estimates("session")["bias"])
    fit.save(tmp_path / "fit")
    assert main(["reliability", str(tmp_path / "fit"), "--out", str(tmp_path / "r.csv")]) in (0, 3)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "r.csv"), fit.reliability())


@pytest.mark.parametrize(
    "options", [QUICK, QUICK | {"formulas": ["bias ~ (session|subject)"], "grouping": "as-written"}, {"method": "mle"}]
)
def test_a_model_that_ties_the_occasions_together_is_refused(options):
    fit = tw.fit("biased-coin", retest(0.5, 5, visits=3), **options)
    with pytest.raises(tw.InputError, match=r'effects="C\(session\)"'):
        fit.reliability()
