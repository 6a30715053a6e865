"""Q-learning under other settings."""

from dataclasses import replace

from trialwise.models.learners.values.q_learning import QLearning


class RescorlaWagner(QLearning):
    """The plain delta rule: Q-learning in which an unchosen arm keeps its value."""

    name = "rescorla-wagner"
    source = "Rescorla & Wagner (1972), in Classical Conditioning II, p. 64"

    forgetting = replace(QLearning.forgetting, fixed=0.0)


class QAsymmetric(QLearning):
    """Q-learning with one learning rate for reward and another for its absence."""

    name = "q-asymmetric"
    source = "Hattori et al. (2019), Cell 177:1858"

    alpha = replace(QLearning.alpha, meaning="learning rate after a reward")
    alpha_unrewarded = replace(QLearning.alpha_unrewarded, follows=None)
