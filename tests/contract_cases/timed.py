import trialwise as tw
from contract_cases import Case

TIMED = {"responses": ("choice", "rt"), "recovery": (150, 32)}
LAPSES = {"longest_time": 5.0}  # the same for a part of a table as for the whole


def bandit(trials, sessions):
    return tw.tasks.blocks(trials=trials, sessions=sessions)


CASES = {
    "ddm": Case("ddm", bandit, "test_times.py::test_the_density_is_that_of_a_long_series", LAPSES, **TIMED),
    "q-learning ddm": Case(
        "q-learning",
        bandit,
        "test_times.py::test_a_learner_sets_the_drift_rate_by_hand",
        LAPSES | {"response": "ddm"},
        **TIMED,
    ),
}
