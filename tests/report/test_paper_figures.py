"""The figures for a paper draw the right numbers under the right labels, and fit a journal's column."""

import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import special

import trialwise as tw
from trialwise.report.figures.courses import _mean_and_reach

SHORT = {"seed": 1, "draws": 200, "tune": 200, "chains": 1, "repairs": 0}
PLOTS = {
    "effect": tw.plot_effect,
    "learning": tw.plot_learning,
    "latent": lambda fit, **given: tw.plot_latent(fit, "prediction_error", **given),
    "forest": lambda fit, **given: tw.plot_forest(fit, shrinkage=False, **given),
    "checks": lambda fit, **given: tw.predictive_checks(fit, runs=100, by="group").plot(**given),
    "session": tw.plot_session,
}


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_an_effect_shows_the_contrasts_of_the_fit_and_each_subjects_own_sessions(study, study_fit):
    figure = tw.plot_effect(study_fit, "alpha")
    (panel,) = figure.axes
    assert legend(figure) == ["control", "lesion"]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["off", "on"]
    contrasts = study_fit.contrasts().query("parameter == 'alpha' and covariate == 'drug'").set_index("given")
    sessions = study_fit.estimates("session").merge(study[["subject", "session", "drug", "group"]].drop_duplicates())
    for group, subjects, population in zip(legend(figure), panel.lines[::2], panel.lines[1::2], strict=True):
        off, on = population.get_ydata()
        assert on - off == pytest.approx(contrasts.loc[f"group={group}", "mean"])
        own = sessions[sessions["group"] == group].groupby(["subject", "drug"])["alpha"].mean()
        np.testing.assert_allclose(pd.Series(subjects.get_ydata()).dropna(), own, atol=0.01)


@pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
def test_a_continuous_covariate_gets_a_curve_and_each_subject_at_its_own_value(study):
    fit = tw.fit("q-learning", study, formulas=["beta ~ age"], fixed={"forgetting": 0.1, "bias": 0}, **SHORT)
    (panel,) = tw.plot_effect(fit).axes
    subjects, curve = panel.lines
    intervals = np.array(panel.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(intervals, fit.estimates()[["beta_lower", "beta_upper"]])
    points = pd.DataFrame(subjects.get_xydata()).dropna()
    np.testing.assert_allclose(points, np.c_[study["age"].unique(), fit.estimates()["beta"]])
    draws = fit.idata.posterior
    expected = [(draws["beta"] * np.exp(draws["beta:age"] * (age - study["age"].mean()))).mean() for age in (20, 101)]
    np.testing.assert_allclose(curve.get_xydata()[[0, -1]], np.c_[[20, 101], expected])


def test_a_learning_curve_is_the_mean_over_subjects_and_the_model_follows_it(study, study_fit):
    panel = tw.plot_learning(study_fit, by="drug").axes[0]
    best = np.where(study["p_left"] > study["p_right"], "left", "right")
    table = study.assign(best=study["choice"] == best, stretch=(study["trial"] - 1) // 8)
    by_subject = table.groupby(["drug", "stretch", "subject"])["best"].mean().unstack()
    errors = panel.collections[1::2]
    for drug, model, data, bars in zip(["off", "on"], panel.lines[::2], panel.lines[1::2], errors, strict=True):
        np.testing.assert_allclose(data.get_ydata(), by_subject.loc[drug].mean(axis=1))
        np.testing.assert_allclose(
            np.ptp(np.array(bars.get_segments())[..., 1], axis=1) / 2, by_subject.loc[drug].sem(axis=1)
        )
        assert np.abs(model.get_ydata() - data.get_ydata()).mean() < 0.06


def test_without_a_schedule_the_learning_curve_is_of_rewards_and_has_no_model(study):
    fit = tw.fit("q-learning", study.drop(columns=["p_left", "p_right"]), "mle", starts=1, seed=1)
    figure = tw.plot_learning(fit)
    (data,) = figure.axes[0].lines
    assert legend(figure) == ["data"]
    np.testing.assert_allclose(data.get_ydata(), study.groupby((study["trial"] - 1) // 8)["reward"].mean())


def test_a_latent_by_group_is_the_mean_of_that_groups_latents(study, study_fit):
    *subjects, control = tw.plot_latent(study_fit, "value_left", by="group").axes[0].lines[:6]
    own = study_fit.latents()["value_left_mean"][study["group"] == "control"]
    np.testing.assert_allclose(control.get_ydata(), own.groupby((study["trial"] - 1) // 3).mean(), atol=0.01)
    np.testing.assert_allclose(np.mean([each.get_ydata() for each in subjects], axis=0), control.get_ydata())


def test_a_groups_band_is_a_t_interval_for_known_paths_and_the_posteriors_for_one_subject():
    rng = np.random.default_rng(0)
    known = rng.normal(size=(1, 6, 1)).repeat(50, axis=0)
    assert _mean_and_reach(known)[1] == pytest.approx(special.stdtrit(5, 0.975) * known[0].std(ddof=1) / 6**0.5)
    assert _mean_and_reach(rng.normal(size=(4000, 1, 1)))[1] == pytest.approx(1.96, abs=0.06)


def test_the_forest_sorts_subjects_into_their_groups(study_fit):
    figure = tw.plot_forest(study_fit)
    assert legend(figure)[:2] == ["control", "lesion"]
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list("0246813579")
    _, control, lesion, alone = next(each for each in figure.axes if each.get_title() == "beta").lines
    beta = study_fit.estimates()["beta"]
    np.testing.assert_array_equal(control.get_xydata(), np.c_[beta[::2], range(5)])
    np.testing.assert_array_equal(lesion.get_xydata(), np.c_[beta[1::2], range(5, 10)])
    assert alone.get_xdata()[:5].min() > alone.get_xdata()[5:].max()


@pytest.mark.parametrize(("width", "millimetres"), [("single", 89), ("double", 183)])
@pytest.mark.parametrize("name", PLOTS)
def test_at_a_columns_width_all_text_is_on_the_page_legible_and_apart(study_fit, name, width, millimetres):
    figure = PLOTS[name](study_fit, width=width)
    assert figure.get_figwidth() * 25.4 == pytest.approx(millimetres)
    figure.draw_without_rendering()
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    boxes = [each.get_tightbbox() for each in [*figure.axes, *figure.legends]]
    for index, box in enumerate(boxes):
        assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners())
        assert not any(box.padded(-1).overlaps(other) for other in boxes[:index])


def test_vector_files_keep_text_as_text(study_fit):
    figure = tw.plot_effect(study_fit, "alpha")
    figure.savefig(svg := io.BytesIO(), format="svg")
    texts = {each.text for each in ElementTree.fromstring(svg.getvalue()).iter("{http://www.w3.org/2000/svg}text")}
    assert {"alpha", "lesion", "off"} <= texts
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert (
        b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue() and b"/Subtype /Image" not in pdf.getvalue()
    )


@pytest.mark.parametrize(
    ("plot", "given", "message"),
    [
        (tw.plot_effect, {"by": "age"}, r"no effect of age.*effects='drug \+ group \+ age'"),
        (tw.plot_effect, {"parameters": "alfa"}, "Did you mean 'alpha'"),
        (tw.plot_effect, {"width": 3.5}, "millimetres"),
        (tw.plot_forest, {"by": "drug"}, "changes within a subject"),
        (tw.plot_learning, {"by": "drugs"}, "Did you mean 'drug'"),
        (tw.plot_learning, {"by": ["subject", "session"]}, "40 levels"),
        (tw.plot_learning, {"by": 3}, "a column's name"),
        (tw.plot_latent, {}, "unknown latent 'curiosity'"),
        (tw.plot_session, {"latents": "valu"}, "Did you mean 'value'"),
    ],
)
def test_what_cannot_be_drawn_is_named(study_fit, plot, given, message):
    with pytest.raises(tw.InputError, match=message):
        plot(study_fit, **given)


@pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")
def test_a_cohorts_curiosity_is_drawn_by_group_from_its_paths(tmp_path):
    known = {"alpha": 0.5, "volatility": 0.4, "beta": 3.0, "drift": 0.3, "stickiness": 0, "bias": 0}
    weights = np.array([[8.0], [-8.0]] * 3)
    table = tw.model("recu").simulate(tw.tasks.blocks(trials=240), 6, seed=1, info_weight=weights, **known)
    table["group"] = np.where(table["subject"] % 2, "bold", "shy")
    fit = tw.fit("recu", table, effects="group", fixed=known, **SHORT)
    bold, _, shy, _ = tw.plot_effect(fit, "curiosity").axes[0].lines
    each = fit.estimates()["curiosity"]
    np.testing.assert_allclose([bold.get_ydata()[::2], shy.get_ydata()[::2]], [each[::2], each[1::2]], atol=0.15)
    figure = tw.plot_latent(fit)
    assert legend(figure) == ["bold", "shy"]
    assert figure.axes[0].lines[3].get_ydata().min() > 0 > figure.axes[0].lines[7].get_ydata().max()
    assert "Decoded curiosity" in tw.write_report([fit], tmp_path / "report.html").read_text("utf-8")
