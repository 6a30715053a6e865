"""A user's settings of a model, and the parameters and formulas that follow from them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from trialwise.data import Trials
from trialwise.errors import InputError, unknown
from trialwise.models.given import as_list, checked
from trialwise.models.printing import added_lines, parameter_lines
from trialwise.parameters.declarations import Parameter, family_of, setting_for
from trialwise.parameters.formulas.parsing import Formula, parse_formula
from trialwise.parameters.priors import as_prior, saved

if TYPE_CHECKING:
    from trialwise.models.drift.walks import Walk

SETTINGS = ("fixed", "free", "priors", "formulas", "effects", "grouping", "correlated")
GROUPINGS = {
    "by-design": "With several subjects, free parameters get (1|subject), and effects the slopes and session offsets "
    "that the table's design calls for.",
    "as-written": "With several subjects, a free parameter with no formula gets (1|subject).",
}
CODINGS = ("centred", "format-2")  # the second is that of saved fits up to format 2


class Configured(ABC):
    """The part of `Model` that needs no likelihood. `Model` documents the keywords."""

    name: ClassVar[str] = ""
    defaults: ClassVar[dict[str, Any]] = {}  # the options; those of base classes are inherited
    added_terms: Mapping[str, str] = {}  # by parameter, in a fit's model

    def __init__(
        self,
        *,
        fixed: Mapping[str, Any] | None = None,
        free: Sequence[str] = (),
        priors: Mapping[str, Any] | None = None,
        formulas: Sequence[str] = (),
        effects: str | Sequence[str] | None = None,
        grouping: str = "by-design",
        correlated: bool = False,
        coding: str = "centred",
        **options: Any,
    ) -> None:
        self.options = self.default_options()
        for name in options.keys() - self.options.keys():
            raise unknown("option", name, [*self.options, *SETTINGS])
        self.options.update(options)
        self.fixed = dict(fixed or {})
        self.free = as_list(free)
        self.priors = {name: as_prior(prior, name) for name, prior in (priors or {}).items()}
        self.correlated = correlated
        for kind, value, allowed in (("grouping", grouping, GROUPINGS), ("coding", coding, CODINGS)):
            if value not in allowed:
                raise unknown(kind, value, allowed)
        self.grouping, self.coding = grouping, coding
        self.effects = _checked_effects(effects)
        self.formulas: dict[str, Formula] = {}
        for formula in map(parse_formula, as_list(formulas)):
            if self.formulas.setdefault(formula.parameter, formula) is not formula:
                raise InputError(f"{formula.parameter} has two formulas. Join their terms with + in one.")
        for name in self.fixed.keys() & {*self.free, *self.formulas, *self.priors}:
            raise InputError(f"{name} is fixed, so it cannot also be freed or have a prior or formula. Drop one.")

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return {key: value for base in cls.__mro__[::-1] for key, value in vars(base).get("defaults", {}).items()}

    def settings(self) -> dict[str, Any]:
        """Keywords that build this model again, fit for JSON."""
        return {
            **self.options,
            "fixed": {name: np.asarray(value).tolist() for name, value in self.fixed.items()},
            "free": self.free,
            "priors": {name: saved(prior) for name, prior in self.priors.items()},
            "formulas": [formula.text for formula in self.formulas.values()],
            "effects": self.effects,
            "grouping": self.grouping,
            "correlated": self.correlated,
            "coding": self.coding,
        }

    def with_settings(self, **changes: Any) -> Any:
        """A copy with some settings replaced.

        Parameters
        ----------
        **changes
            Any keyword of `tw.model`. Each replaces that whole setting.

        Returns
        -------
        Model

        Examples
        --------
        >>> greedy = tw.model("q-learning").with_settings(fixed={"beta": 20.0})
        """
        return type(self)(**(self.settings() | changes))

    def without_terms(self) -> Any:
        """This model with no formula, effect or correlation, as for fitting one subject alone."""
        priors = {name: prior for name, prior in self.priors.items() if ":" not in name}
        return self.with_settings(formulas=[], effects=None, correlated=False, priors=priors, free=list(self._freed()))

    def _freed(self) -> dict[str, bool]:
        """A formula or a prior frees a parameter too."""
        return dict.fromkeys([*self.free, *self.formulas, *(name.partition(":")[0] for name in self.priors)], True)

    def showing(self, added_terms: Mapping[str, str]) -> Self:
        """A copy that prints the terms which a table's design added."""
        model = copy.copy(self)
        model.added_terms = added_terms
        return model

    @abstractmethod
    def declared(self, trials: Trials | None) -> list[Parameter]:
        """Every parameter, named, before the user's settings; with no table, for a typical one."""

    def walks(self, parameters: Mapping[str, Parameter]) -> list["Walk"]:
        """The random walks that these parameters take."""
        return []

    def walk_sds(self, trials: Trials | None) -> Collection[str]:
        """The parameters that are the sds of walks' steps."""
        return {walk.sd for walk in self.walks(self.parameters(trials))}

    def parameters(self, trials: Trials | None = None) -> dict[str, Parameter]:
        """Every parameter under the user's settings.

        Parameters
        ----------
        trials : Trials, optional
            The table, where it decides which parameters there are, as with a bias for each arm.

        Returns
        -------
        dict of str to Parameter
            Free ones have neither `fixed` nor `follows`.

        Examples
        --------
        >>> str(tw.model("q-learning").parameters()["alpha"].prior)
        'LogitNormal(-1, 1.2)'
        """
        declared = self.declared(trials)
        names = dict.fromkeys(name for each in declared for name in (family_of(each.name), each.name))
        fixed, freed = self.fixed_values(trials), self._freed()
        for name in [*fixed, *freed]:
            if name not in names and (trials is not None or family_of(name) not in names):
                raise unknown("parameter", name, names, self.name)
        resolved = {}
        for each in declared:
            if (prior := setting_for(each.name, self.priors)) is not None:
                each = replace(each, prior=prior.within(each.domain))
            if (value := setting_for(each.name, fixed)) is not None:
                if np.ndim(value := checked(each, value)):
                    raise InputError(f"{each.name} must be fixed at one number.")
                each = replace(each, fixed=float(value), follows=None)
            elif setting_for(each.name, freed):
                each = replace(each, fixed=None, follows=None)
            resolved[each.name] = each
        return resolved

    def fixed_values(self, trials: Trials | None) -> Mapping[str, Any]:
        """The user's `fixed`, as one number for each parameter or family."""
        return self.fixed

    def free_parameters(self, trials: Trials | None = None) -> dict[str, Parameter]:
        """Those of `parameters` that a fit estimates."""
        return {
            name: each for name, each in self.parameters(trials).items() if (each.fixed, each.follows) == (None,) * 2
        }

    def open_to_effects(self, trials: Trials | None) -> list[str]:
        """The free parameters that `effects` reaches: all but the sds of walks, and those that subjects share."""
        walk_sds = self.walk_sds(trials)
        return [name for name, each in self.free_parameters(trials).items() if each.by_subject and name not in walk_sds]

    def formulas_for(self, trials: Trials | None) -> dict[str, Formula]:
        """Each free parameter's terms, before any that the design calls for."""
        several = trials is None or len(trials.subjects) > 1
        affected = self.open_to_effects(trials) if self.effects else []
        formulas = {}
        for name, each in self.free_parameters(trials).items():
            default = f"{name} ~ {'(1|subject)' if each.by_subject and several else 1}"
            formulas[name] = setting_for(name, self.formulas) or parse_formula(default)
            if self.effects and name in affected:
                formulas[name] = formulas[name].adding(self.effects)
        return formulas

    def __repr__(self) -> str:
        defaults = self.default_options()
        changed = ", ".join(f"{key}={value!r}" for key, value in self.options.items() if value != defaults.get(key))
        written = {}
        for name, whole in self.formulas_for(None).items():
            formula = setting_for(name, self.formulas)
            if self.effects and whole.common:
                formula = formula.adding(self.effects) if formula else parse_formula(f"{name} ~ {self.effects}")
            if formula:
                written[name] = formula.text
        lines = parameter_lines(self.parameters(), written)
        notes = added_lines(self.added_terms) or [GROUPINGS[self.grouping]]
        return "\n".join([f"{self.name}({changed})" if changed else self.name, *lines, *notes])


def _checked_effects(effects: str | Sequence[str] | None) -> str | None:
    if not (effects is None or isinstance(effects, str | list | tuple)):
        raise InputError(f"effects takes terms as text, such as 'phase * group', not {effects!r}.")
    terms = " + ".join(map(str, as_list(effects))).strip()
    if "~" in terms:
        raise InputError(f"effects takes only terms, such as 'phase * group'. Pass {terms!r} as a formula.")
    if terms:
        parse_formula(f"effects ~ {terms}")
    return terms or None
