import trialwise as tw
from contract_cases import Case, rotated

TIMED = {"responses": ("choice", "rt"), "recovery": (150, 32)}
LAPSES = {"longest_time": 5.0}  # the same for a part of a table as for the whole


def bandit(trials, sessions):
    return tw.tasks.blocks(trials=trials, sessions=sessions)


def three_arms(trials, sessions):
    return tw.tasks.blocks(
        [[0.8, 0.1, 0.3], [0.1, 0.3, 0.8], [0.3, 0.8, 0.1]], trials, block_length=15, sessions=sessions
    )


def racing(response, worked):
    options = LAPSES | {"response": response, "fixed": {"bias": 0}}
    return Case("q-learning", three_arms, f"test_times.py::{worked}", options, mirror=rotated, **TIMED)


CASES = {
    "q-learning race": racing("race", "test_the_race_by_scipy"),
    "q-learning lba": racing("lba", "test_the_ballistic_race_by_quadrature"),
    "ddm": Case("ddm", bandit, "test_times.py::test_the_density_is_that_of_a_long_series", LAPSES, **TIMED),
    "q-learning ddm": Case(
        "q-learning",
        bandit,
        "test_times.py::test_a_learner_sets_the_drift_rate_by_hand",
        LAPSES | {"response": "ddm"},
        **TIMED,
    ),
}
