"""What a figure draws is the fit's own numbers, on the right rows and under the right labels."""

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.diagnostics.check_plots import plot_comparison
from trialwise.report.figures.states import plot_diagram


def test_a_session_shows_its_own_choices_schedule_and_latents(fits, sticky):
    fit = fits["sticky"]
    own = sticky.table.eval("subject == 'plain' and session == 2")
    table, latents = sticky.table[own], fit.latents()[own]
    choices, schedule, values = tw.plot_session(fit, subject="plain", session=2).axes[:3]

    for arm, ticks, chances, value in zip(sticky.arms, choices.collections, schedule.lines, values.lines, strict=True):
        chosen = table[table["choice"] == arm]
        ends = np.array(ticks.get_segments())
        np.testing.assert_array_equal(ends[:, 0, 0], chosen["trial"])
        np.testing.assert_array_equal(ends[:, 1, 1] - ends[:, 0, 1] > 0.2, chosen["reward"] == 1)
        np.testing.assert_array_equal(chances.get_ydata(), table[f"p_{arm}"])
        np.testing.assert_array_equal(value.get_ydata(), latents[f"value_{arm}_mean"])


def test_the_forest_sets_each_subjects_interval_by_its_name(fits):
    estimates = fits["sticky"].estimates()
    figure = tw.plot_forest(fits["sticky"], shrinkage=False)
    panel = next(each for each in figure.axes if each.get_title() == "beta")
    population, subjects = panel.lines

    names = [label.get_text().replace("\\$", "$") for label in figure.axes[0].get_yticklabels()]
    assert names == estimates["subject"].tolist()
    np.testing.assert_array_equal(subjects.get_xydata(), np.column_stack([estimates["beta"], range(4)]))
    intervals = np.array(panel.collections[0].get_segments())[..., 0]
    np.testing.assert_array_equal(intervals, estimates[["beta_lower", "beta_upper"]])
    assert population.get_xdata()[0] == fits["sticky"].summary().set_index("parameter").loc["beta", "mean"]


def test_the_comparison_shows_how_far_each_fit_is_behind(fits):
    table = tw.compare(fits)
    (panel,) = plot_comparison(table).axes
    points, _, (bars,) = panel.containers[0]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["sticky", "slippery"]
    np.testing.assert_allclose(points.get_xdata().astype(float), table["elpd"] - table["elpd"].max(), atol=1e-9)
    # Eight sessions give seven degrees of freedom, for which the tables of t have 2.365.
    np.testing.assert_allclose(np.ptp(bars.get_segments()[1][:, 0]) / 2, 2.365 * table["dse"].iloc[1], rtol=1e-3)


def test_the_diagram_writes_each_counted_share_by_the_state_that_it_leaves():
    fit = tw.fit("markov", pd.DataFrame({"s": list("AAAAABBBBA" * 5)}), "mle", observed="s", seed=1)
    (panel,) = plot_diagram(fit).axes
    left_to_right = [text.get_text() for text in sorted(panel.texts, key=lambda text: text.get_position()[0])]
    # A stays on 24 of its 29 moves, and B on 15 of its 20.
    assert left_to_right == ["0.83", "A", "0.17", "0.25", "B", "0.75"]
