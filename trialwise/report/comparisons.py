"""Which comparisons a report makes: of all that the fits explain, of their choices alone, or both."""

from dataclasses import dataclass, field

import pandas as pd

from trialwise.diagnostics.comparison import choices_alone, ranking
from trialwise.diagnostics.comparison.scores import Score
from trialwise.errors import InputError
from trialwise.results.fit import Fit

AFFORDABLE = 4_000_000  # trials × draws, for a score that nobody asked for
FEWEST_DRAWS = 200


@dataclass
class Comparisons:
    tables: list[pd.DataFrame] = field(default_factory=list)  # as from `compare`; the first orders the report
    left_out: list[str] = field(default_factory=list)  # why a fit is not in that first one
    no_choice_score: list[str] = field(default_factory=list)  # why it is not in a further one, of the choices alone

    @classmethod
    def of(cls, fits: dict[str, Fit], method: str | None) -> "Comparisons":
        """Only a method that the user asked for may fail, or fits that have nothing in common."""
        made = cls()
        has_measures = any(choices_alone.measure_columns(fit) and fit.trials.arms for fit in fits.values())
        if has_measures and len({frozenset(fit.model.observed_columns()) for fit in fits.values()}) > 1:
            # A density of choices and times is no probability of choices, so these fits meet on the choices alone.
            ranking.require_comparable(fits, choices_only=True)
            made.left_out = made._add(fits, method or "loo", strict=bool(method), choices_only=True)
            return made
        ranking.require_comparable(fits)
        if len(fits) > 1:
            made.left_out = made._add(fits, method or ranking.usual_method(fits), strict=bool(method))
        if has_measures:
            draws = max(AFFORDABLE // len(next(iter(fits.values())).trials), FEWEST_DRAWS)
            made.no_choice_score = made._add(fits, "loo", strict=False, choices_only=True, draws=draws)
        return made

    def _add(
        self, fits: dict[str, Fit], method: str, strict: bool, choices_only: bool = False, draws: int | None = None
    ) -> list[str]:
        """Add a table of the fits that can be scored, and say why the others cannot."""
        scores: dict[str, Score] = {}
        reasons = []
        for name, fit in fits.items():
            try:
                scores |= ranking.score_fits({name: fit}, method, choices_only=choices_only, draws=draws)
            except InputError as error:
                if strict:
                    raise
                reasons.append(str(error))
        if scores:
            table = ranking.ranked({name: fits[name] for name in scores}, scores, method)
            table.attrs["choices_only"] = choices_only
            self.tables.append(table)
        return reasons
