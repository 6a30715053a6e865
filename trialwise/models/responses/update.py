"""A report that is moved from where it last stood, as a bucket or a slider is."""

from typing import Any

import pytensor.tensor as pt

from trialwise.errors import InputError
from trialwise.models.responses.normal import Normal
from trialwise.models.state import Noise, State, Values
from trialwise.parameters.declarations import Positive, Rate

LEAST_CHANCE = 1e-30  # keeps the log-odds finite where perseveration is fixed at 0 or 1


class Update(Normal):
    """The report stays where it was, or else moves with noise that grows with the step that the learner intends.

    The log-odds of staying are those of perseveration, less |step|/reach. A move's scale is report_sd +
    noise_growth·|step|. The learner gives two numbers: its prediction, and the last report.
    """

    defaults = Normal.defaults | {"noise": "student-t"}

    noise_growth = Positive("added to report_sd for each unit of intended step", "LogNormal(-1.5, 1)")
    perseveration = Rate("chance of not moving when no step is intended", "LogitNormal(0, 1.5)")
    reach = Positive("intended step that lowers the log-odds of staying by 1", "LogNormal(0, 1.2)")

    def step(self, logits: Any) -> Any:
        """The size of the intended step."""
        if logits.type.shape == (1,):
            raise InputError("response='update' is for a learner that steps from its last report. Use 'normal'.")
        return abs(logits[0] - logits[1])

    def scale(self, logits: Any, p: Values) -> Any:
        return p.report_sd + p.noise_growth * self.step(logits)

    def log_odds_of_staying(self, logits: Any, p: Values) -> Any:
        at_rest = pt.log(pt.maximum(p.perseveration, LEAST_CHANCE) / pt.maximum(1 - p.perseveration, LEAST_CHANCE))
        return at_rest - self.step(logits) / p.reach

    def log_density(self, logits: Any, p: Values, chosen: Any) -> Any:
        log_odds = self.log_odds_of_staying(logits, p)
        moved = super().log_density(logits, p, chosen)
        # A chance over the reports' resolution is a density, which other responses can be compared with.
        stayed = log_odds - pt.log(p.report_resolution)
        return pt.switch(pt.eq(p.report, logits[1]) & (p.perseveration > 0), stayed, moved) - pt.softplus(log_odds)

    def sample(self, logits: Any, p: Values, noise: Noise) -> State:
        stays = noise.uniform() < pt.sigmoid(self.log_odds_of_staying(logits, p))
        return State(report=pt.switch(stays, logits[1], super().sample(logits, p, noise).report))
