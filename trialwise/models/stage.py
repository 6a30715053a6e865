"""One stage of a trial: predict, respond, learn."""

from dataclasses import dataclass

from trialwise.models.responses.base import Response


@dataclass(frozen=True)
class Stage:
    """One stage of a trial. A learner lists its `stages` in order, and the first has the table's choice.

    Parameters
    ----------
    choice : str or None
        The `Label` input that holds this stage's choice; None where only a signal is measured.
    preference : str
        The learner's method that gives each option's worth, or the signal's prediction.
    learn : str or None
        The learner's method that runs after it. The last stage with a choice is the one that sees the reward.
    response : Response, optional
        By default the model's own for the first stage, and a softmax for the others.

    Examples
    --------
    >>> stages = tw.Stage("choice", learn=None), tw.Stage("choice2", preference="second_preference")
    """

    choice: str | None = "choice"
    preference: str = "preference"
    learn: str | None = "learn"
    response: Response | None = None
