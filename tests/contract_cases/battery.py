import trialwise as tw
from contract_cases import Case, rotated


def mirrored_two_step(table, truth):
    swapped = {name: table[name].map({"1": "2", "2": "1"}).astype(str) for name in ("choice", "state")}
    return table.assign(**swapped), truth | {"bias": -truth["bias"]}


def iowa(name, **truth):
    return Case(name, tw.tasks.iowa, "test_battery.py::test_iowa_by_hand", truth=truth, mirror=rotated)


CASES = {
    "two-step": Case(
        "two-step",
        tw.tasks.two_step,
        "test_battery.py::test_two_step_by_hand",
        truth={"beta_mb": 3.0, "beta_mf": 2.0},
        mirror=mirrored_two_step,
        responses=("choice", "state", "choice2"),
    ),
    "go-no-go": Case("go-no-go", tw.tasks.go_no_go, "test_battery.py::test_go_no_go_by_hand"),
    "working-memory": Case(
        "working-memory",
        tw.tasks.working_memory,
        "test_battery.py::test_working_memory_by_hand",
        mirror=rotated,
        recovery=(40, 600),
    ),
    "pvl-delta": iowa("pvl-delta"),
    "pvl-decay": iowa("pvl-decay"),
    "orl": iowa("orl"),
}
