import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plain_agents import random_table

import trialwise as tw


def test_each_draw_is_the_latent_at_that_draws_parameters(fits):
    fit = fits["sticky"]
    found = fit.latent_draws(["prediction_error", "value_left"], draws=3)
    assert found["prediction_error"].dims == ("draw", "row")
    last = fit.idata["posterior"].isel(chain=-1, draw=-1)
    logit = np.log(1 / (1 / float(last["alpha"]) - 1)) + last["alpha:offset(subject)"].to_numpy()
    alpha = 1 / (1 + np.exp(-logit))
    wanted = fit.model.latents(fit.trials, alpha=alpha[fit.trials.subject], beta=1.0)
    assert_allclose(found.isel(draw=-1).to_dataframe()[list(found)], wanted[list(found)], atol=1e-9)


def test_draws_with_a_walk_agree_with_the_table_and_keep_the_users_index():
    table = (
        random_table(0, (40, 30), untidy=True)
        .set_index(["session", "trial"], drop=False)
        .sample(frac=1, random_state=0)
    )
    fit = tw.fit("recu", table, "mle")
    names = ["curiosity", "curiosity_filtered", "choice_surprise", "prediction_error"]
    found, summary = fit.latent_draws(names, draws=64), fit.latents(draws=64)
    assert list(found["row"].to_numpy()) == list(table.index)
    assert_allclose(found["trial"], table["trial"])
    for name in names:
        assert_allclose(found[name].mean("draw", skipna=False), summary[f"{name}_mean"], atol=1e-9)
        assert_allclose(found[name].std("draw", ddof=1, skipna=False), summary[f"{name}_sd"], rtol=1e-3, atol=1e-12)
    assert summary["prediction_error_mean"].isna().equals(table["choice"].isna() | table["reward"].isna())


def test_a_latent_that_the_model_lacks_is_named(fits):
    assert "learning_rate" not in fits["sticky"].latent_names()
    with pytest.raises(tw.InputError, match=r"q-learning: unknown latent 'learning_rate'.*prediction_error"):
        fits["sticky"].latent_draws("learning_rate")
    with pytest.raises(tw.InputError, match="past the limit"):
        fits["sticky"].latent_draws(draws=200_000)


def test_the_file_does_not_repeat_the_outcomes_columns_and_still_opens_whole(fits, tmp_path):
    fits["sticky"].save(tmp_path)
    columns = pd.read_csv(tmp_path / "latents.csv", nrows=1).columns
    assert "prediction_error_mean" in columns
    assert "prediction_error_filtered_mean" not in columns
    pd.testing.assert_frame_equal(tw.load_fit(tmp_path).latents(), fits["sticky"].latents(), check_exact=True)
