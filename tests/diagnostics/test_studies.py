import json
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import trialwise as tw
from trialwise.diagnostics.batches import run_batch
from trialwise.diagnostics.recovery.recovering import ModelRecovery
from trialwise.diagnostics.recovery.studies import Source, identity_of
from trialwise.models.learners.values.q_learning import QLearning

TASK = tw.tasks.blocks(trials=200, block_length=25)
QUICK = {"chains": 1, "tune": 150, "draws": 200, "repairs": 0}


def test_parameters_are_recovered_with_honest_intervals():
    truth = {"beta": "Uniform(3, 6)", "bias": 0.5}
    recovery = tw.recover_parameters("q-learning", TASK, 25, truth, draws=500, tune=200, repairs=0)
    summary, true = recovery.summary(), recovery.table.groupby("parameter")["true"]
    assert summary.loc[["alpha", "stickiness"], "correlation"].min() > 0.7 and summary["coverage"].mean() > 0.88
    assert true.min()["beta"] > 3 and true.max()["beta"] < 6 and true.std()["bias"] == 0
    panel = next(each for each in recovery.plot().axes if each.get_title() == "alpha")
    alpha = recovery.table.query("parameter == 'alpha' and converged")
    np.testing.assert_array_equal(panel.lines[0].get_xydata(), alpha[["true", "estimate"]])
    np.testing.assert_array_equal(np.array(panel.collections[0].get_segments())[..., 1], alpha[["lower", "upper"]])


def test_a_fit_is_recovered_subject_by_subject_at_its_own_estimates(sticky):
    fit = tw.fit("biased-coin", sticky, "mle", seed=1)
    table = tw.recover_parameters(fit, runs=3).table
    np.testing.assert_allclose(table["true"], np.tile(fit.estimates()["bias"], 3))
    assert table["unit"][:4].tolist() == fit.estimates()["subject"].tolist()
    assert 0 < (table["estimate"] - table["true"]).abs().max() < 0.4


def test_a_true_sd_spreads_the_subjects(sticky):
    source, rng = Source("biased-coin", sticky, {"bias:sd(subject)": 3.0}), np.random.default_rng(0)
    design = source.design()
    offsets = [source.draw(design, rng)[0][0, design.blocks["bias:offset(subject)"].span] for _ in range(50)]
    assert np.std(offsets) == pytest.approx(3, rel=0.15)


def test_distinct_models_fill_the_diagonal():
    truth = {"q-learning": {"alpha": 0.3, "beta": 6.0, "forgetting": 0.1, "bias": 0.0, "stickiness": 0.0}}
    result = tw.recover_models(["q-learning", "biased-coin"], TASK, 5, truth, method="mle")
    np.testing.assert_array_equal(result.confusion, np.eye(2))


def test_matrices_condition_the_right_way_and_no_unconverged_fit_wins():
    rows = [("a", 0, 1, True), ("a", 1, 1, True), ("b", 0, 1, True), ("b", 1, -1, True), ("b", 2, -1, False)]
    table = [(run, made, "a", lead, True) for made, run, lead, _ in rows]
    table += [(run, made, "b", 0, converged) for made, run, _, converged in rows]
    result = ModelRecovery(pd.DataFrame(table, columns=["run", "simulated", "fitted", "elpd", "converged"]))
    assert list(result.confusion) == ["a", "b", "undecided"]
    np.testing.assert_allclose(result.confusion, [[1, 0, 0], [1 / 3, 1 / 3, 1 / 3]])
    np.testing.assert_allclose(result.inversion, [[2 / 3, 0, 0], [1 / 3, 1, 1]])
    confusion, inversion = ([text.get_text() for text in panel.texts] for panel in result.plot().axes)
    assert confusion == ["1.00", "0.00", "0.00", "0.33", "0.33", "0.33"]
    assert inversion == ["0.67", "0.00", "0.00", "0.33", "1.00", "1.00"]


def test_calibration_passes_the_right_likelihood_and_fails_a_wrong_one():
    right = tw.calibrate("q-learning", TASK, 30, **QUICK)
    assert right.passed and "log likelihood" in right.summary().index
    wrong = tw.calibrate("q-learning", TASK, 50, simulator=tw.model("q-learning", fixed={"lapse": 0.4}), **QUICK)
    assert not wrong.summary().loc["beta", "uniform"]
    panel = next(each for each in wrong.plot().axes if each.get_title().startswith("beta"))
    tenths = wrong.table.query("parameter == 'beta'")["rank"] // 10
    assert [bar.get_height() for bar in panel.containers[0]] == np.bincount(tenths, minlength=10).tolist()


def test_an_hmm_is_calibrated_although_its_states_swap_names():
    design = pd.DataFrame({"y": np.random.default_rng(0).normal(size=60)})
    assert tw.calibrate(tw.model("hmm", states=2, emission="gaussian"), design, 15, **QUICK).passed


def study(**options):
    return tw.recover_parameters("q-learning", TASK, **{"runs": 4, "seed": 7} | QUICK | options).table


def test_a_batch_gives_the_same_numbers_however_it_is_split(tmp_path):
    whole, filters = study(), list(warnings.filters)
    with ThreadPoolExecutor(3) as threads:
        pd.testing.assert_frame_equal(study(executor=threads), whole, check_exact=True)
    assert warnings.filters == filters
    study(runs=2, folder=tmp_path)
    pd.testing.assert_frame_equal(study(folder=tmp_path), whole, check_exact=True)
    assert not study(seed=8)["true"].equals(whole["true"])


def test_dask_carries_a_batch():
    from distributed import Client, LocalCluster

    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **settings) as cluster, Client(cluster) as client:
        pd.testing.assert_frame_equal(study(executor=client.get_executor()), study(), check_exact=True)


def test_a_job_defined_on_the_spot_reaches_another_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert run_batch(lambda number, rng: number**2, 3, executor=pool) == [0, 1, 4]


def test_a_stopped_batch_resumes_without_repeating_work(tmp_path):
    calls = []

    def job(number, rng):
        calls.append(number)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return rng.random()

    with pytest.raises(KeyboardInterrupt):
        run_batch(job, 5, folder=tmp_path)
    (tmp_path / "run-1.json").write_text("")
    resumed = run_batch(job, 5, folder=tmp_path, progress=True)
    assert calls == [0, 1, 2, 3, 1, 3, 4]
    assert resumed == run_batch(job, 5) and json.loads((tmp_path / "run-4.json").read_text()) == resumed[4]


@pytest.mark.parametrize("change", [{"seed": 8}, {"draws": 201}, {"truth": {"beta": 2.0}}])
def test_a_folder_is_never_continued_with_another_batch(tmp_path, change):
    study(runs=1, folder=tmp_path)
    with pytest.raises(tw.InputError, match="holds a batch of other"):
        study(runs=1, folder=tmp_path, **change)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tw.InputError, match=r"notes\.txt"):
        study(folder=tmp_path)


def test_an_edited_agent_is_another_model():
    def written(power):
        methods = [lambda self, state, p: p.beta * state.value, lambda self, state, p: p.beta * state.value**2]
        return identity_of(type("Mine", (QLearning,), {"preference": methods[power]})())

    assert written(0) == written(0) != written(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.recover_parameters("q-learning"), "needs a design"),
        (lambda: tw.recover_parameters("q-learning", TASK, truth={"alfa": 0.2}), "Did you mean 'alpha'"),
        (lambda: tw.recover_parameters("q-learning", TASK, truth={"alpha": 2}), "between 0 and 1"),
        (lambda: tw.recover_parameters("q-learning", TASK.design.table.drop(columns="p_left")), "no reward schedule"),
        (lambda: tw.recover_models(["recu", "recu"], TASK), "different names"),
        (lambda: tw.calibrate("q-learning", TASK, method="mle"), "no posterior"),
    ],
)
def test_bad_input_says_the_way_out(call, message):
    with pytest.raises(tw.InputError, match=message):
        call()
