"""One stage's response to the learner's preference."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.tracing.arrays import each, expressions
from trialwise.errors import InputError
from trialwise.models.responses import choice_rule
from trialwise.models.responses.base import Response
from trialwise.models.state import Noise
from trialwise.models.trial.offering import Offering
from trialwise.models.trial.scope import Arrays, Scope


@dataclass(frozen=True)
class Prediction:
    """`logits` has one row, or with `weights` one for each component of a mixture."""

    response: Response
    scope: Scope
    logits: np.ndarray
    weights: np.ndarray | None = None
    has_choice: bool = True
    measured: Expr = ex.ONE  # 0 on a trial whose measures are empty, which is then scored by its choice alone
    made: Expr = ex.ONE  # 0 on a trial that is lived through with no choice
    offering: Offering | None = None

    def _of_choice(self, method: str, logits: np.ndarray, chosen: Expr) -> Expr:
        one_hot = choice_rule.one_hot(chosen, len(logits) * self.has_choice)
        function = getattr(self.response, method)
        scope = self.scope.with_values({"chosen_arm": chosen})
        value = scope.call(lambda _, p, logits, chosen: function(logits, p, chosen), logits=logits, chosen=one_hot)[""]
        if value.ndim:
            raise InputError(f"{type(self.response).__name__}: {method} must give one number, not shape {value.shape}.")
        return value.item()

    def _unless_unmeasured(self, joint: Expr, logits: np.ndarray, chosen: Expr, in_logs: bool) -> Expr:
        if self.measured is ex.ONE:
            return joint
        alone = self._probabilities(logits) @ choice_rule.one_hot(chosen, len(logits)) if self.has_choice else ex.ONE
        return ex.select(self.measured, joint, ex.log(alone) if in_logs else alone)

    def _unless_censored(self, joint: Expr, logits: np.ndarray, in_logs: bool) -> Expr:
        if not self.response.censors():
            return joint
        missed = self.scope.call(lambda _, p, logits: self.response.log_missed(logits, p), logits=logits)[""].item()
        return ex.select(self.made, joint, missed if in_logs else ex.exp(missed))

    def _of_trial(self, logits: np.ndarray, chosen: Expr, in_logs: bool) -> Expr:
        joint = self._of_choice("log_density" if in_logs else "density", logits, chosen)
        return self._unless_censored(self._unless_unmeasured(joint, logits, chosen, in_logs), logits, in_logs)

    def densities(self, chosen: Expr) -> np.ndarray:
        """Of what was observed under each component, times that component's weight."""
        own = [self._of_trial(row, chosen, in_logs=False) for row in self.logits]
        return np.array(own) * (1 if self.weights is None else self.weights)

    def log_density(self, chosen: Expr) -> Expr:
        if self.weights is not None:
            return ex.log(self.densities(chosen).sum())
        (row,) = self.logits
        return self._of_trial(row, chosen, in_logs=True)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        value = self.scope.call(lambda _, p, logits: self.response.probabilities(logits, p), logits=logits)[""]
        if value.shape != logits.shape:
            raise InputError(f"{type(self.response).__name__}: probabilities must give one value an arm.")
        return value

    def probabilities(self) -> np.ndarray:
        """Of each arm."""
        own = np.array([self._probabilities(row) for row in self.logits])
        return self._unless_alone(own[0] if self.weights is None else self.weights @ own)

    def _unless_alone(self, probabilities: np.ndarray) -> np.ndarray:
        return self.offering.unless_alone(probabilities) if self.offering else probabilities

    def averaged(self, spread: np.ndarray, chosen: Expr) -> tuple[Expr, Expr, Expr]:
        """With logits + spread × z, for standard Normal z: the log density, and z's mean and variance given it."""
        one_hot = np.array(choice_rule.one_hot(chosen, len(spread))) * self.made
        found = self.scope.with_values({"chosen_arm": chosen}).call(
            lambda _, p, logits, spread, chosen: self.response.averaged(logits, spread, p, chosen),
            logits=self.logits[0],
            spread=spread,
            chosen=one_hot,
        )
        return found["log_density"].item(), found["mean"].item(), found["variance"].item()

    def averaged_probabilities(self, spread: np.ndarray) -> np.ndarray:
        found = self.scope.call(
            lambda _, p, logits, spread: self.response.averaged_probabilities(logits, spread, p),
            logits=self.logits[0],
            spread=spread,
        )
        return self._unless_alone(found[""])

    def sample(self, noise: Noise) -> Arrays:
        """The `choice`, if the stage has one, and each measure."""
        logits: Any = self.logits[0]
        if self.weights is not None:
            component = self.scope.call(lambda _, p, weights: noise.category(weights), weights=self.weights)[""]
            for index, row in enumerate(self.logits):
                logits = each(ex.select, [expressions(ex.equal(component.item(), index)), row, logits])
        drawn = self.scope.call(lambda _, p, logits: self.response.sample(logits, p, noise), logits=logits)
        for name in {*self.response.measures(), *["choice"] * self.has_choice} - drawn.keys():
            raise InputError(f"{type(self.response).__name__}: sample must return State({name}=...).")
        return drawn
