import trialwise as tw
from contract_cases import Case


def swapped(first, second):
    """The same offers and choices, with the two arms' names exchanged."""

    def mirror(table, truth):
        other = {first: second, second: first}
        names = {f"{name}_{arm}": f"{name}_{other[arm]}" for name in INPUTS for arm in other}
        return table.assign(choice=table["choice"].astype(str).map(other)).rename(columns=names), truth

    return mirror


def mirrored_stimuli(table, truth):
    mirror = table.assign(choice=table["choice"].astype(str).map({"left": "right", "right": "left"}))
    lapses = {"lapse[left]": truth["lapse[right]"], "lapse[right]": truth["lapse[left]"]}
    return mirror.assign(stimulus=-table["stimulus"]), truth | lapses | {"bias": -truth["bias"]}


INPUTS = ("amount", "chance", "otherwise", "delay")
CASES = {
    "prospect": Case(
        "prospect",
        tw.tasks.gambles,
        "test_deciding.py::test_prospect_by_hand",
        options={"free": ["distortion"], "reward_scale": 30},
        mirror=swapped("certain", "gamble"),
    ),
    "discounting": Case(
        "discounting",
        tw.tasks.delays,
        "test_deciding.py::test_discounting_by_hand",
        options={"reward_scale": 100},
        mirror=swapped("now", "wait"),
    ),
    "psychometric": Case(
        "psychometric",
        tw.tasks.psychometric,
        "test_deciding.py::test_psychometric_by_hand",
        truth={"weight[stimulus]": 1.8, "lapse[left]": 0.2, "lapse[right]": 0.1},
        mirror=mirrored_stimuli,
    ),
}
