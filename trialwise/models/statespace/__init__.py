"""Markov chains, hidden Markov models and linear dynamical systems."""

from trialwise.models.statespace.chains.hmm import HiddenMarkov
from trialwise.models.statespace.chains.markov import Markov
from trialwise.models.statespace.linear.lds import LinearDynamical

__all__ = ["HiddenMarkov", "LinearDynamical", "Markov"]
