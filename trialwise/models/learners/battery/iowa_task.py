"""The Iowa gambling task: decks of cards, each of which gains and may lose."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from trialwise.data import Trials
from trialwise.errors import InputError, whole_number
from trialwise.models.state import Noise, State, Values
from trialwise.models.tasks.base import Task, design_table

# Gain and losses of ten cards. A and B lose 250 in all, and C and D gain 250.
DECKS = {
    "A": (100, [0, 0, 150, 0, 300, 0, 200, 0, 250, 350]),
    "B": (100, [0, 0, 0, 0, 0, 0, 0, 0, 1250, 0]),
    "C": (50, [0, 0, 50, 0, 50, 0, 50, 0, 50, 50]),
    "D": (50, [0, 0, 0, 0, 0, 0, 0, 0, 0, 250]),
}
MOST_CARDS = 200  # of a deck, since each costs an operation on every simulated trial


class Decks(Task):
    """Each deck's cards come in order, and again once it is used up; or if `shuffled`, at random."""

    levels = None

    def __init__(self, design: Trials, decks: Sequence[np.ndarray], shuffled: bool) -> None:
        self.design, self.arms = design, design.arms
        self.cards = np.concatenate(decks).astype(float)
        self.sizes = np.array([len(deck) for deck in decks], float)
        self.shuffled = shuffled
        self.values = {}

    def start(self, p: Values) -> State:
        return State(taken=p.each_arm(0.0))

    def answer(self, state: State, p: Values, chosen: Any, noise: Noise) -> State:
        size = chosen @ self.sizes
        place = pt.floor(noise.uniform() * size) if self.shuffled else chosen @ state.taken
        card = chosen @ (self.sizes.cumsum() - self.sizes) + place
        taken = state.taken + chosen
        reward = pt.eq(card, np.arange(len(self.cards))) @ self.cards
        return State(reward=reward, taken=pt.switch(taken < self.sizes, taken, 0))

    def reward_range(self) -> tuple[float, float]:
        return float(self.cards.min()), float(self.cards.max())

    def code_identity(self) -> object:
        return type(self), self.cards.tobytes(), self.sizes.tobytes(), self.shuffled


def iowa(trials: int = 100, sessions: int = 1, shuffled: bool = False) -> Task:
    """The Iowa gambling task, with the payoffs of Bechara et al. (1994) in a cycle of ten cards.

    Decks A and B gain 100 a card and lose 1,250 in ten; C and D gain 50 and lose 250. B and D lose seldom.

    Parameters
    ----------
    trials, sessions : int
        Trials in each session, and sessions.
    shuffled : bool
        Draw each card at random from its deck's ten.

    Returns
    -------
    Task
        Its reward is the gain less the loss.

    Examples
    --------
    >>> task = tw.tasks.iowa(trials=100)
    """
    whole_number("trials", trials, 1)
    whole_number("sessions", sessions, 1)
    decks = [gain - np.array(losses) for gain, losses in DECKS.values()]
    return Decks(design_table(tuple(DECKS), trials, sessions, {}), decks, shuffled)


def from_trials(trials: Trials) -> Task:
    """The table's own decks: in order if several sessions all met one order, and else drawn from what each paid."""
    sequences = trials.sequences().where(trials.choice >= 0)
    rows = sequences.rows
    cards = pd.DataFrame({"sequence": sequences.numbers, "deck": trials.choice[rows], "paid": trials.reward[rows]})
    cards["place"] = cards.groupby(["sequence", "deck"]).cumcount()
    cards = cards.dropna()
    for index, deck in enumerate(trials.arms):
        if not (cards["deck"] == index).any():
            raise InputError(f"{trials.source} shows no card of deck {deck}. Pass task=tw.tasks.iowa().")
    by_place = cards.groupby(["deck", "place"])["paid"]
    if len(sequences) > 1 and by_place.nunique().max() == 1 and cards["place"].max() < MOST_CARDS:
        return Decks(trials, [own.to_numpy() for _, own in by_place.first().groupby("deck")], shuffled=False)
    evenly = (np.arange(MOST_CARDS) + 0.5) / MOST_CARDS
    decks = [np.quantile(own, evenly, method="inverted_cdf") for _, own in cards.groupby("deck")["paid"]]
    return Decks(trials, decks, shuffled=True)
