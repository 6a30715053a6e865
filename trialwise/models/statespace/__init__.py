"""Markov chains, hidden Markov models and linear dynamical systems."""

from trialwise.models.statespace.hmm import HiddenMarkov
from trialwise.models.statespace.lds import LinearDynamical
from trialwise.models.statespace.markov import Markov

__all__ = ["HiddenMarkov", "LinearDynamical", "Markov"]
