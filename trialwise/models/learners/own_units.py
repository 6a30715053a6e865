"""The latents that every learner has, for one whose outcome is not the reward as it was paid."""

from typing import Any

from trialwise.models.state import Values


def in_own_units(expected: Any, p: Values, chosen: Any, outcome: Any) -> dict[str, Any]:
    """For `report_outcome`, from what each arm is expected to give and what the chosen one gave."""
    others = (1 - chosen) * vars(p).get("available", 1)
    return {
        "chosen_value": chosen @ expected,
        "unchosen_value": others @ expected / others.sum(),
        "prediction_error": outcome - chosen @ expected,
    }
