"""Whether the choices say "correct" or "chose the better one", so that an arm is no place."""

import re

import numpy as np

from trialwise.data.cells import parse_numbers, squeezed
from trialwise.data.trials import Trials

_ABOUT_ACCURACY = re.compile(
    r"(is|was|chose|choice|resp|response|keyresp\d*)?(acc|accuracy|accurate|corr|correct|better|best|optimal|error)"
)
_GOOD = {"correct", "better", "best", "optimal", "hit"}
_BAD = {"incorrect", "error", "wrong", "worse", "worst", "suboptimal"}


def is_accuracy_coded(trials: Trials) -> bool:
    if len(trials.arms) != 2:
        return False
    arms = {squeezed(arm) for arm in trials.arms}
    if arms & _GOOD and arms & _BAD:
        return True
    name = trials.roles["choice"]
    if _ABOUT_ACCURACY.fullmatch(squeezed(name)) or re.search(r"[._ ](acc|corr|correct)$", name, re.IGNORECASE):
        return True
    return _is_hddms(trials) or _repeats_a_score(trials)


def _is_hddms(trials: Trials) -> bool:
    """HDDM's upper bound is the correct response, and in its learning tasks the better option of a pair."""
    is_named_so = trials.roles.get("subject") == "subj_idx" and trials.roles["choice"] == "response"
    return is_named_so and (trials.has("split_by") or "reward" not in trials.roles)


def _repeats_a_score(trials: Trials) -> bool:
    made = trials.choice >= 0
    scores = [name for name in trials.table.columns if squeezed(name) in ("correct", "acc", "accuracy", "iscorrect")]
    return bool(made.sum() >= 20) and any(
        np.array_equal(parse_numbers(trials.table[name])[0][made], trials.choice[made]) for name in scores
    )
