"""The agents that the null test fits: the hybrids, with a constant curiosity and still more learners beside it.

A learner that is left out turns up as curiosity once there are enough trials: at 16,000, `recu-hybrid` alone finds it
in over half of Kalman and Pearce-Hall learners. So does a beta or a stickiness that changes with time, which two
running averages follow here. Each further learner's share may be negative, since a prior that kept it above its true
value of zero would bias the curiosity. Subjects share all that is added here, since offsets that a few hundred trials
cannot fix bias it too.
"""

from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.models.agent import Agent
from trialwise.models.learners.beliefs.kalman import Kalman
from trialwise.models.learners.beliefs.reversal_belief import ReversalBelief
from trialwise.models.learners.curious.recu import ReCU
from trialwise.models.learners.curious.recu_hybrid import ReCUHybrid, ReCUPointsHybrid, WithRivals
from trialwise.models.learners.values.choice_kernel import kernel_update
from trialwise.models.learners.values.pearce_hall import PearceHall
from trialwise.models.responses.softmax import Softmax
from trialwise.models.state import State, Values, prefixed, unprefixed
from trialwise.parameters.declarations import Parameter, Rate, Real

MOST_EVIDENCE = 4  # that one choice gives of ln beta, so that a lapse cannot switch the agent off
SLOW_HABIT_RATE = 0.01  # slow enough to follow a side bias that differs from one session to the next


class WithEveryRival(WithRivals):
    """Adds whole agents to a hybrid. Their parameters and states go by names such as `kalman_value`."""

    # By prefix: the agent, the state that it chooses by, and the parameters that are fitted.
    learners: dict[str, tuple[type[Agent], str, tuple[str, ...]]] = {
        "kalman": (Kalman, "value", ("diffusion_variance",)),
        "hall": (PearceHall, "value", ("alpha", "associability_rate")),
    }

    drift = replace(ReCU.drift, fixed=0.0)
    delta_share = Real(WithRivals.delta_share.meaning, "Normal(0.3, 1)", by_subject=False)
    slow_habit = Real("pull toward the arms chosen most in this session", by_subject=False)
    engagement_gain = Real(
        "how far a choice that fits the preferences sharpens them", "Normal(0, 0.1)", by_subject=False
    )
    engagement_rate = Rate("share of that sharpening lost a trial", "LogitNormal(-3, 1)", by_subject=False)
    streak_weight = Real(
        "pull toward the last choice, by the share of late choices that repeated", "Normal(0, 2)", by_subject=False
    )
    streak_rate = Rate("how fast that share follows the choices", "LogitNormal(-2, 1)", by_subject=False)
    habit_rate = replace(WithRivals.habit_rate, by_subject=False)
    lapse = replace(Softmax.lapse, fixed=None, by_subject=False)

    def own_parameters(self, trials: Trials | None) -> dict[str, Parameter]:
        own = super().own_parameters(trials)
        for prefix, (agent, _, fitted) in self.learners.items():
            own[f"{prefix}_share"] = Real(
                f"share of the expected reward that comes from {agent.name}", by_subject=False
            )
            own |= {f"{prefix}_{name}": replace(getattr(agent, name), by_subject=False) for name in fitted}
        return own

    def _values(self, prefix: str, p: Values) -> Values:
        agent, _, fitted = self.learners[prefix]
        held = {name: each.fixed or 0.0 for name, each in agent().parameters().items()}
        own = {name: getattr(p, f"{prefix}_{name}") for name in fitted}
        return Values(
            **held | own | {"arms": p.arms, "value0": p.value0, "reward_floor": vars(p).get("reward_floor", 0)}
        )

    def start(self, p: Values) -> State:
        state = vars(super().start(p)) | {"slow_kernel": p.each_arm(0.0), "last": p.each_arm(0.0)}
        state |= {"engagement": 0.0, "streak": 0.0}
        for prefix, (agent, _, _) in self.learners.items():
            state |= prefixed(prefix, vars(agent().start(self._values(prefix, p))))
        return State(**state)

    def preference(self, state: State, p: Values) -> Any:
        return 2 * pt.sigmoid(2 * state.engagement) * self._usual_preference(state, p)

    def _usual_preference(self, state: State, p: Values) -> Any:
        reward = self.expectations(state, p)[0]
        preference = super().preference(state, p) + p.slow_habit * state.slow_kernel
        for prefix, (_, value, _) in self.learners.items():
            preference += p.beta * getattr(p, f"{prefix}_share") * (getattr(state, f"{prefix}_{value}") - reward)
        return preference + p.streak_weight * state.streak * state.last

    def learn(self, state: State, p: Values, chosen: Any, reward: Any) -> State:
        learned = vars(super().learn(state, p, chosen, reward))
        learned["slow_kernel"] = kernel_update(state.slow_kernel, SLOW_HABIT_RATE, chosen)
        learned |= self._engagement(state, p, chosen)
        for prefix, (agent, _, _) in self.learners.items():
            own = State(**unprefixed(prefix, vars(state)))
            learned |= prefixed(prefix, vars(agent().learn(own, self._values(prefix, p), chosen, reward)))
        return State(**learned)

    def _engagement(self, state: State, p: Values, chosen: Any) -> dict[str, Any]:
        """Follow a beta and a stickiness that change with time, from what the choices so far say of them."""
        # Engagement must not feed on itself, or the recursion can turn chaotic.
        preference = self._usual_preference(state, p)
        odds = pt.exp(preference + p.stickiness * state.last - preference.max())
        by_log_beta = ((chosen - chosen.sum() * odds / odds.sum()) * preference).sum()
        repeated = 2 * (chosen * state.last).sum() - 1
        evidence = MOST_EVIDENCE * pt.tanh(by_log_beta / MOST_EVIDENCE)
        return {
            "engagement": (1 - p.engagement_rate) * state.engagement + p.engagement_gain * evidence,
            "streak": kernel_update(state.streak, p.streak_rate, repeated),
            "last": chosen,
        }


class BinaryRivals(WithEveryRival, ReCUHybrid):
    """For two reward levels."""


class TwoArmRivals(BinaryRivals):
    """Two arms may also be thought to swap."""

    learners = BinaryRivals.learners | {
        "reversal": (ReversalBelief, "belief", ("reversal", "reliability", "reliability_unrewarded"))
    }


class PointsRivals(WithEveryRival, ReCUPointsHybrid):
    """For rewards of any size."""


def rivals_for(model: Agent, trials: Trials) -> Agent:
    """The agent that tests this model's curiosity on this table."""
    carry_over = model.options["carry_over"]
    if not model.binary_rewards:
        return PointsRivals(carry_over=carry_over).for_table(trials)
    kind = TwoArmRivals if len(trials.arms) == 2 else BinaryRivals
    return kind(carry_over=carry_over, reward_levels=model.options["reward_levels"]).for_table(trials)
