"""The table of trials, and reading it from the files that labs keep."""

from trialwise.data.reading.read import read_trials
from trialwise.data.sequences import Sequences
from trialwise.data.trials import Trials

__all__ = ["Sequences", "Trials", "read_trials"]
