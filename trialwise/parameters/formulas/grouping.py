"""The groups that a design calls for, so that each effect is tested against the variation at its own level."""

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.data import Trials
from trialwise.data.groups import summing
from trialwise.parameters.formulas.codings import Numbers
from trialwise.parameters.formulas.covariates import combined
from trialwise.parameters.formulas.parsing import Component, GroupTerm
from trialwise.parameters.formulas.terms import Terms

# Of a covariate's variance. One that changes within only a stray session still belongs to sessions.
WITHIN_SESSIONS_AT_MOST = 0.1


def called_for(terms: Terms, frame: pd.DataFrame, trials: Trials, needed: np.ndarray) -> list[GroupTerm]:
    """`frame` has the covariates of the `needed` rows."""
    subject, session = trials.subject[needed], trials.session[needed]
    columns = {each: terms.contrasts((each,), frame) for term in terms.common for each in term}
    # A term that names the subjects or sessions themselves is there to tell them apart.
    names_subjects, names_sessions = (
        any(_names(each, role, trials) and not terms.codings[each].is_numeric for each in columns)
        for role in ("subject", "session")
    )
    groups = []
    several = len(np.unique(subject)) > 1
    if several and not names_subjects:
        within = {each for each, column in columns.items() if _share_within(column, subject) > 1e-9}
        slopes = {frozenset(term): term for term in terms.common if within >= {*term}}
        groups += [GroupTerm(term, ("subject",)) for term in [(), *slopes.values()]]
    by_session = [each for each, column in columns.items() if _share_within(column, session) < WITHIN_SESSIONS_AT_MOST]
    # With one free choice a session, a session's offset is no more than the noise of that choice.
    repeated = np.bincount(session, ~trials.forced[needed]).max() > 1
    if by_session and repeated and not names_sessions and "session" in trials.roles:
        sessions = len(np.unique(session))
        if sessions > (_absorbed(terms, by_session, frame, subject) if several else 1):
            groups.append(GroupTerm((), ("subject", "session") if "subject" in trials.roles else ("session",)))
    return groups


def _names(component: Component, role: str, trials: Trials) -> bool:
    return [trials.column(name).name for name in component.covariates] == [trials.roles.get(role)]


def _share_within(columns: sparse.csr_array, group: np.ndarray) -> float:
    """The share of the columns' variance that lies within groups."""
    squares = columns.power(2).sum()
    between = (summing(group) @ columns).power(2).sum(axis=1) @ (1 / np.maximum(np.bincount(group), 1))
    overall = (columns.sum(axis=0) ** 2).sum() / len(group)
    return float((squares - between) / (squares - overall))


def _absorbed(terms: Terms, by_session: list[Component], frame: pd.DataFrame, subject: np.ndarray) -> int:
    """How many sessions the subjects' own offsets and slopes could match exactly."""
    codings = [terms.codings[each] for each in by_session]
    codes = [
        np.unique(each.on_trials[:, 0], return_inverse=True)[1] if isinstance(each, Numbers) else each.codes(frame)
        for each in codings
    ]
    conditions = np.bincount(subject[combined([subject, *codes], len(subject))[1]])
    most = np.prod([len(each.labels) + 1.0 for each in codings])
    return int(np.minimum(conditions, most).sum())
