"""The parameters and walks that a drifting parameter brings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from trialwise.models.drift.walks import Walk
from trialwise.parameters.declarations import Parameter, Positive, Rate, family_of
from trialwise.parameters.priors import Prior

STEPS_IN_A_PRIOR_SD = 25  # the median step's sd is the parameter's prior sd over this


@dataclass(frozen=True)
class Drift:
    parameter: str  # or a family of them
    sd: str  # the name of its step's sd
    asked: bool  # by the user, and so wanted even where the model holds it still

    @property
    def reversion(self) -> str:
        return self.sd.replace("drift", "reversion", 1)

    def parameters(self, own: Mapping[str, Parameter], prior: Prior | None, reverts: bool) -> dict[str, Parameter]:
        """What to add to a learner's own parameters, or replace among them. `prior` is the user's, if any."""
        drifting = own[self.parameter]
        scale = (prior or drifting.prior).within(drifting.domain).scale
        usual = Prior.of("LogNormal", math.log(scale / STEPS_IN_A_PRIOR_SD), 1)
        sd = own.get(self.sd, Positive(f"sd of {self.parameter}'s step a trial", usual))
        if self.asked and sd.fixed == 0:
            sd = replace(sd, fixed=None)
        if self.asked and (drifting.fixed == 0 or drifting.follows):
            drifting = replace(drifting, fixed=None, follows=None)
        brought = {self.parameter: drifting, self.sd: sd}
        if reverts and sd.fixed != 0:
            brought[self.reversion] = Rate(f"share of {self.parameter}'s walk undone a trial", "LogitNormal(-3, 1)")
        return brought

    def walks(self, parameters: Mapping[str, Parameter]) -> list[Walk]:
        if parameters[self.sd].fixed == 0:
            return []
        reversion = self.reversion if self.reversion in parameters else None
        return [Walk(name, self.sd, reversion) for name in parameters if self.parameter in (name, family_of(name))]
