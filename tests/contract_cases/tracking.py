import trialwise as tw
from contract_cases import Case


def mirrored(table, truth):
    mirror = table.assign(choice=1 - table["choice"].astype(int), input=1 - table["input"])
    return mirror, truth | {"bias": -truth["bias"]}


def guessing(name, worked, **more):
    return Case(
        name, tw.tasks.volatile, f"test_tracking.py::{worked}", mirror=mirrored, learns_when_missed=True, **more
    )


def reporting(name, worked, task=tw.tasks.helicopter, **more):
    return Case(name, task, f"test_tracking.py::{worked}", responses=("report",), learns_when_missed=True, **more)


def conditioning(trials, sessions):
    return tw.tasks.conditioning(trials=trials, sessions=sessions)


CASES = {
    "hgf": guessing(
        "hgf", "test_the_binary_hgf_against_a_plain_loop", truth={"omega2": -2.0, "omega3": -3.0}, recovery=(320, 256)
    ),
    "volatile-kalman": guessing("volatile-kalman", "test_the_binary_volatile_kalman_against_a_plain_loop"),
    "hgf-continuous": reporting(
        "hgf-continuous",
        "test_the_continuous_hgf_against_a_plain_loop",
        truth={"omega1": 7.0, "omega2": -4.0, "noise_variance": 900.0},
    ),
    "volatile-kalman-continuous": reporting(
        "volatile-kalman-continuous", "test_the_continuous_volatile_kalman_against_a_plain_loop"
    ),
    "change-point": reporting(
        "change-point", "test_the_change_point_learner_against_a_plain_loop", truth={"reach": 20.0}
    ),
    "pavlovian": reporting(
        "rescorla-wagner",
        "test_a_value_drives_a_report",
        conditioning,
        options={"response": "normal", "noise": "student-t"},
    ),
}
