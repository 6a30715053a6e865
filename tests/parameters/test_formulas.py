"""What a formula means: its columns, the groups that the design adds, and that no answer depends on coding."""

from pathlib import Path

import numpy as np
import pandas as pd
import plain_agents
import pymc as pm
import pytest
from formulae import design_matrices
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

import trialwise as tw
from trialwise.parameters.design import Design
from trialwise.results import posterior
from trialwise.results.contrasts import clear_simultaneously

QUICK = {"seed": 1, "draws": 60, "tune": 60, "chains": 2, "repairs": 0}
pytestmark = pytest.mark.filterwarnings("ignore::trialwise.inference.fitting.ConvergenceWarning")


def cohort(subjects=6, sessions=4, trials=12):
    table, rng = plain_agents.random_table(0, (trials,) * subjects * sessions), np.random.default_rng(1)
    subject, day = np.divmod(table["session"], sessions)
    return table.assign(
        subject=subject,
        session=day,
        day=day,
        group=np.array(list("abc"))[subject % 3],
        phase=np.where(day < sessions / 2, "early", "late"),
        laser=rng.integers(2, size=len(table)),
        weight=20.0 + subject**2,
        x=rng.choice([0.5, 1, 2, 3, 4.5, 7, 8], len(table), p=[0.4, 0.2, 0.1, 0.1, 0.1, 0.05, 0.05]),
    )


TABLE = cohort()


def design_of(terms, table=TABLE, **settings):
    return Design(tw.model("biased-coin", formulas=[f"bias ~ {terms}"], **settings), tw.read_trials(table))


def prior_covariances(design):
    """For each block of the prior, what it adds to the covariance of the rows' values. They decide the posterior."""
    predictor = design.predictors["bias"]
    rows, found = predictor.matrix[predictor.cell].toarray(), []
    for block in design.blocks.values():
        if block.parameter == "bias" and rows[:, block.span].any():
            prior = block.prior or design.blocks[block.scale].prior
            scale = prior.arguments[-1]
            found.append((prior.family, (scale * rows[:, block.span]) @ (scale * rows[:, block.span]).T))
    return found


def assert_same_prior(first, second):
    first, second = prior_covariances(first), prior_covariances(second)
    assert len(first) == len(second)
    for family, covariance in first:
        assert any(family == other and np.allclose(covariance, theirs, atol=1e-6) for other, theirs in second)


@given(
    st.sampled_from(
        [
            *("x", "x * group", "x:group", "x + I(x**2)", "phase * (I(x**2) + x)", "poly(x, 2)", "bs(x, df=4)"),
            *("laser * phase", "laser:x", "scale(x):phase", "x + (1 + x|group)", "poly(x, 2, raw=True)"),
        ]
    ),
    st.sampled_from([1e-3, 0.5, -1, 1000]),
    st.sampled_from([0, -3, 70]),
)
def test_no_prior_depends_on_a_unit_or_an_origin(terms, unit, origin):
    recoded = TABLE.assign(x=(TABLE["x"] + origin) * unit, laser=(TABLE["laser"] + origin) * unit)
    assert_same_prior(design_of(terms), design_of(terms, recoded))


@pytest.mark.parametrize("terms", ["log(weight)", "log(weight) * phase", "log(x):laser", "sqrt(x)"])
def test_nor_on_a_unit_inside_a_function(terms):
    assert_same_prior(design_of(terms), design_of(terms, TABLE.assign(weight=1000 * TABLE["weight"], x=TABLE["x"] / 7)))


@given(
    st.sampled_from(["G", "G * phase", "phase:G", "phase + phase:G", "G * x * laser"]),
    st.sampled_from(["group", "C(group, Treatment('b'))", "C(group, Sum)", "C(group, Sum('a'))"]),
    st.permutations("abc"),
    st.booleans(),
)
def test_nor_on_a_reference_level(terms, spelling, labels, within_subjects):
    table = (
        TABLE.assign(group=np.array(list("abca"))[TABLE["day"]]) if within_subjects and "phase" not in terms else TABLE
    )
    relabelled = table.assign(group=table["group"].map(dict(zip("abc", labels, strict=True))))
    assert_same_prior(
        design_of(terms.replace("G", "group"), table), design_of(terms.replace("G", spelling), relabelled)
    )


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "weight", "(x - 3)", "center(x)", "scale(weight)", "log(x)"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({}**2)".format, inner),
        st.builds("({} / (x + 1))".format, inner),
    ),
    max_leaves=4,
)


@given(
    st.one_of(
        EXPRESSIONS.map("I({} + x / 9)".format),
        st.sampled_from(["poly(x, 3)", "bs(x, df=4)", "scale(x)", "C(group, Sum)", "I(x > 2)", "{(x - 3)**2}"]),
    )
)
def test_an_effect_multiplies_the_column_that_formulae_computes_on_the_whole_table(expression):
    from formulae.environment import Environment

    columns = design_matrices(expression, TABLE, env=Environment([{"log": np.log}])).common.design_matrix[:, 1:]
    design = design_of(expression, grouping="as-written")
    effects = np.random.default_rng(0).normal(size=design.size)
    predictor, shown = design.predictors["bias"], list(design.shown_effects("bias", effects).values())
    difference = (predictor.matrix @ effects)[predictor.cell] - columns @ np.array(shown)
    assert np.ptp(difference) < 1e-8


def test_expressions_that_differ_only_in_their_parentheses_are_two_terms():
    assert (
        design_of("I((x-3)**2) + I(x-3**2)").shown["bias"].names == ["bias:I(x - 3 ** 2)", "bias:I((x - 3) ** 2)"][::-1]
    )


@pytest.mark.parametrize(
    ("terms", "table", "added"),
    [
        ("1", TABLE, None),
        ("laser", TABLE, "(1|subject) + (0 + laser|subject)"),
        ("group", TABLE, "(1|subject) + (1|subject:session)"),
        ("group", cohort(sessions=1), "(1|subject)"),
        ("phase * group", TABLE, "(1|subject) + (0 + phase|subject) + (1|subject:session)"),
        ("group", TABLE.assign(forced=TABLE["trial"] < 11), "(1|subject)"),
        ("phase", cohort(sessions=2), "(1|subject) + (0 + phase|subject)"),
        ("day + (1|subject)", TABLE, "(0 + day|subject) + (1|subject:session)"),
        ("phase + (phase|subject) + (1|subject/session)", TABLE, None),
        ("laser + (laser|Mouse)", TABLE.rename(columns={"subject": "Mouse"}), None),
        ("(1|phase)", TABLE, "(1|subject)"),
        ("phase", cohort(subjects=1), "(1|subject:session)"),
        ("phase", cohort(subjects=1).drop(columns="subject"), "(1|session)"),
        ("laser", cohort(subjects=1), None),
        ("C(session)", cohort(subjects=1), None),
        ("x:phase", cohort(subjects=1, sessions=1, trials=30).assign(phase=list("ab") * 15), "phase"),
    ],
)
def test_the_design_decides_the_grouping(terms, table, added):
    assert design_of(terms, table).added_terms.get("bias") == added
    assert "|" not in design_of(terms, table, grouping="as-written").added_terms.get("bias", "")


def test_the_reference_is_first_in_sorted_order_in_a_column_that_is_also_the_session():
    table = cohort(sessions=3).assign(session=lambda own: own["day"].map({0: "N", 1: "B", 2: "A"}))
    trials = tw.read_trials(table.rename(columns={"session": "condition"}).drop(columns="day"), session="condition")
    design = Design(tw.model("biased-coin", effects="condition"), trials)
    assert design.shown["bias"].names == ["bias:condition[B]", "bias:condition[N]"]


def test_effects_reach_every_free_parameter_but_walks_sds_and_those_that_are_shared():
    design = Design(tw.model("recu", effects="phase", formulas=["beta ~ laser"]), tw.read_trials(TABLE))
    assert {*design.shown} == {"alpha", "volatility", "beta", "info_weight", "stickiness", "bias"}
    assert design.shown["beta"].names == ["beta:phase[late]", "beta:laser"]
    chain = tw.model("hmm", states=2, observed="choice", emission="logistic", covariates=["x"], effects="phase")
    trials = tw.read_trials(TABLE)
    assert {name.partition("[")[0] for name in Design(chain.for_table(trials), trials).shown} == {"weights"}


def test_every_difference_between_levels_has_the_same_heavy_tailed_prior():
    design = design_of("C(day)", grouping="as-written")
    drawn = design.draw_prior(40_000, np.random.default_rng(0))
    cells = design.predictors["bias"].at(pd.DataFrame({"day": range(4)}), drawn.T)
    np.testing.assert_allclose(cells.mean(axis=0), drawn[:, design.blocks["bias"].span.start], atol=1e-12)
    for first, second in [(0, 1), (0, 3), (1, 2), (2, 3)]:
        difference = np.abs(cells[first] - cells[second])
        assert np.median(difference) == pytest.approx(0.5 * stats.t.ppf(0.75, 4), rel=0.05)
        assert (difference > 2.5).mean() > 1000 * 2 * stats.norm.sf(5)


def test_a_prior_on_an_effect_is_on_that_effect_as_shown():
    design = design_of("phase * group", priors={"bias:group[b]": "Normal(3, 0.01)"}, grouping="as-written")
    drawn = design.draw_prior(50, np.random.default_rng(0))
    grid = pd.MultiIndex.from_product([["early", "late"], list("abc")], names=["phase", "group"]).to_frame()
    cells = design.predictors["bias"].at(grid.reset_index(drop=True), drawn.T)
    np.testing.assert_allclose(cells[1] - cells[0], 3, atol=0.05)
    np.testing.assert_allclose(cells.mean(axis=0), drawn[:, design.blocks["bias"].span.start], atol=1e-9)


def test_missed_trials_change_no_column_even_with_a_level_of_their_own():
    missed = TABLE.index % 7 == 3
    table = TABLE.assign(choice=TABLE["choice"].mask(missed), phase=TABLE["phase"].mask(missed, "timeout"))
    table = table.assign(x=table["x"].mask(missed, 0))
    designs = [design_of("phase * scale(log(x))", each) for each in (table, table[~missed])]
    whole, without = (each.predictors["bias"].matrix[each.predictors["bias"].cell].toarray() for each in designs)
    np.testing.assert_allclose(whole[~missed], without)


@pytest.mark.parametrize("name", ["mg/kg", "draw", "chain", "bias", "Intercept", "body weight", "C", "x0", "dosé µg"])
def test_any_column_name_works(name, tmp_path):
    table = TABLE.assign(**{name: TABLE["x"]}).drop(columns="x")
    formulas = [f"bias ~ log(`{name}`) + `{name}` + (1|`{name}`)"]
    fit = tw.fit("biased-coin", table, formulas=formulas, grouping="as-written", **QUICK)
    assert set(fit.contrasts()["covariate"]) == {name}
    assert f"bias:{name}" in {*fit.summary()["parameter"]}
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(tw.load_fit(tmp_path / "fit").effects(), fit.effects())


@pytest.mark.parametrize(("method", "options"), [("nuts", QUICK), ("mle", {"starts": 1})])
def test_a_slash_in_a_parameters_name_loses_no_fit(method, options, tmp_path):
    table = TABLE.assign(choice=np.resize(["go/no", "a", "b/c"], len(TABLE)), **{"dF/F": np.sin(TABLE.index)})
    for number, model in enumerate([tw.model("biased-coin"), tw.model("hmm", observed=["dF/F", "x"])]):
        fit = tw.fit(model, table[:96], method, **options)
        fit.save(tmp_path / str(number))
        again = tw.load_fit(tmp_path / str(number))
        again.tables.clear()
        assert again.summary()["parameter"].str.contains("/").any()
        np.testing.assert_allclose(again.summary()["mean"], fit.summary()["mean"])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("phase group", "nothing between phase and group"),
        ("mg/kg", "backticks, as `mg/kg`"),
        ("exp(-x**2)", "two ways"),
        ("x + x**2", r"write I\(x\*\*2\)"),
        ("C(group, Treatment('z'))", "cannot be applied"),
        ("I(x > 100)", "same on every trial"),
        ("log(group)", "cannot be applied"),
    ],
)
def test_what_would_be_misread_is_refused(terms, message):
    with pytest.raises(tw.InputError, match=message):
        design_of(terms, TABLE.assign(**{"mg/kg": TABLE["x"]}))


def test_a_truncated_logit_normal_is_a_prior():
    prior = pm.Truncated.dist(pm.LogitNormal.dist(-1, 1), lower=0.2, upper=0.6)
    model = tw.model("q-learning", priors={"alpha": prior})
    alpha = tw.fit(model, cohort(subjects=1), **QUICK).idata.posterior["alpha"]
    assert 0.2 < alpha.min() < alpha.max() < 0.6
    built = model.to_pymc(cohort(subjects=1))
    inside = stats.norm.cdf(np.log([0.25, 1.5]), -1)
    expected = stats.norm.logpdf(0, -1) + np.log(4) - np.log(inside[1] - inside[0])
    assert pm.logp(built["alpha"], 0.5).eval(mode="FAST_COMPILE") == pytest.approx(expected)


def test_contrasts_keep_the_reference_and_the_summary_shows_the_centre():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"phase": rng.choice(["early", "late"], 8000), "drug": rng.choice(["a", "vehicle"], 8000)})
    logit = 2.0 * (table["phase"] == "late") * (table["drug"] == "a")
    table["choice"] = np.where(rng.random(8000) < 1 / (1 + np.exp(-logit)), "right", "left")
    fit = tw.fit("biased-coin", table, effects="phase * C(drug, Treatment('vehicle'))", fixed={"stickiness": 0}, seed=1)
    contrasts = fit.contrasts().set_index(["covariate", "level", "reference", "given"])
    assert contrasts["mean"].to_dict() == pytest.approx(
        {
            ("drug", "a", "vehicle", "phase=early"): 0,
            ("drug", "a", "vehicle", "phase=late"): 2,
            ("phase", "late", "early", "drug=vehicle"): 0,
            ("phase", "late", "early", "drug=a"): 2,
            ("phase:drug", "late:a", "early:vehicle", ""): 2,
        },
        abs=0.25,
    )
    assert list(contrasts["clear"]) == list(contrasts["mean"] > 1)
    summary = fit.summary().set_index("parameter")["mean"].to_dict()
    expected = {"bias": 0.5, "bias:phase[late]": 0, "bias:drug[a]": 0, "bias:phase[late]:drug[a]": 2}
    assert summary == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("count", [1, 20, 300])
def test_among_many_differences_that_are_zero_one_study_in_twenty_calls_any_clear(count):
    rng = np.random.default_rng(count)
    mixing = linalg.cholesky(0.3 + 0.7 * np.eye(count), lower=True)
    noise = mixing @ rng.normal(size=(count, 1000))
    studies = [clear_simultaneously(noise + mixing @ rng.normal(size=(count, 1))).any() for _ in range(150)]
    assert 0.005 < np.mean(studies) < 0.1
    assert clear_simultaneously(noise + 5 * np.eye(count, 1))[0]


def test_the_model_and_the_fit_print_what_was_added(tmp_path):
    tw.fit("biased-coin", TABLE, effects="phase", **QUICK).save(tmp_path / "fit")
    fit = tw.load_fit(tmp_path / "fit")
    for printed in (fit, fit.model):
        assert "(0 + phase|subject) + (1|subject:session)" in repr(printed)
    assert "bias:sd(phase[late]|subject)" in posterior.population(fit.design, fit.tree["posterior"].to_dataset())


def test_a_saved_fit_keeps_the_formulas_that_it_was_fitted_with(tmp_path):
    folder = Path(__file__).parents[1] / "results" / "saved_fits" / "formulas_format_2"
    tw.load_fit(folder).save(tmp_path / "again")
    for fit in map(tw.load_fit, (folder, tmp_path / "again")):
        saved = {name: getattr(fit, name)() for name in ("summary", "estimates", "contrasts")}
        fit.tables.clear()
        for name in ("summary", "estimates"):
            pd.testing.assert_frame_equal(getattr(fit, name)(), saved[name], check_dtype=False)
        assert np.isin(saved["contrasts"]["sd"].round(9), fit.contrasts()["sd"].round(9)).all()
        assert sum(values.sum(axis=0) for _, values in fit.pointwise()).mean() == pytest.approx(fit.log_likelihood)
        assert str(fit.design.blocks["beta:drug[a]"].prior) == "Normal(0, 0.5)"
        assert "I(x - 3 ** 2)" in repr(fit.model)
