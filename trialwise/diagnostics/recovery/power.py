"""How many animals and trials does a study need?"""

import functools
import itertools
import numbers
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from trialwise.data import Trials
from trialwise.data.cells import several
from trialwise.diagnostics.batches import quiet_fit
from trialwise.diagnostics.recovery.cohorts import Factors, checked_factors, cohort
from trialwise.diagnostics.recovery.studies import Source, run_study, settable
from trialwise.errors import ConvergenceWarning, InputError, unknown, whole_number
from trialwise.inference.fitting import METHODS
from trialwise.models import registry
from trialwise.models.agent import Agent
from trialwise.parameters.design import Design
from trialwise.parameters.formulas.parsing import quoted
from trialwise.parameters.priors import Link
from trialwise.results.fit import Fit

EDGE = 1e-9  # stands for a true value at the end of its range, such as an sd of 0
MOST_UNCONVERGED = 0.2  # of the studies, before a warning


def power(
    model: Any,
    task: Any,
    subjects: int | Sequence[int] = 20,
    truth: Mapping[str, Any] | None = None,
    *,
    trials: int | Sequence[int] | None = None,
    between: Mapping[str, Sequence[Any]] | None = None,
    within: Mapping[str, Sequence[Any]] | None = None,
    against: Mapping[str, float] | None = None,
    runs: int = 100,
    **options: Any,
) -> pd.DataFrame:
    """Simulate a planned study many times, fit each, and count how often the effect is found.

    Parameters
    ----------
    model : str, model or Fit
        As it will be fitted. Given factors and no formula, it gets them as `effects`. A pilot's fit gives the model,
        and the centres and sds that `truth` leaves out.
    task : Task or table
        What each subject plays.
    subjects : int or list of int
        Of all groups together.
    truth : dict
        By the names in a fit's summary: the population's value, as `"stickiness": 0.3`; an effect on the link scale,
        as `"alpha:group[lesion]": 0.5`; an sd, as `"alpha:sd(subject)": 0.4`. A value for each level, as
        `"alpha": {"control": 0.3, "lesion": 0.4}`, gives the first two at once; with no factor, those are a `group`.
        Effects that are left out are 0, and anything else stands at its prior's median.
    trials : int or list of int, optional
        Of each session, up to the task's own.
    between, within : dict, optional
        Each factor's levels, the reference first. A subject is in one group, and plays the task in every condition.
    against : dict, optional
        The value that an interval must exclude, where that is not 0, as `{"alpha": 0.5}`.
    runs : int
        Studies of each size.
    **options
        As in `recover_parameters`: `seed`, `executor`, `folder`, `progress`, and those of `tw.fit`.

    Returns
    -------
    DataFrame
        One row a size and `effect` of `truth`. `power` is the share of studies whose 95% interval lies on the true
        side of `against`, or on either side if there is no effect; `lower` and `upper` bound that share. `clear` is
        the share in which `fit.contrasts()` marks the parameter as differing, which allows for all the comparisons.
        `width` is the interval's mean width. `attrs["truth"]` has every value that was assumed.

    Examples
    --------
    >>> truth = {"alpha": {"control": 0.3, "lesion": 0.45}, "alpha:sd(subject)": 0.5, "beta": 4}
    >>> tw.power("q-learning", tw.tasks.blocks(trials=400), [12, 24], truth, trials=[200, 400])  # doctest: +SKIP
    """
    _check_arguments(truth, options.get("method", "nuts"))
    given = dict(truth or {})
    groups, conditions = checked_factors("between", between), checked_factors("within", within)
    if not (groups or conditions) and (by_level := [each for each in given.values() if isinstance(each, Mapping)]):
        groups = checked_factors("between", {"group": list(by_level[0])})
    agent = _with_factors(agent_of(model), groups | conditions)
    task = agent.as_task(task)
    pilot = model.summary().set_index("parameter")["mean"].to_dict() if isinstance(model, Fit) else {}
    counts = [whole_number("subjects", each, 1) for each in several(subjects)]
    lengths = [None] if trials is None else [whole_number("trials", each, 2) for each in several(trials)]
    if not (counts and lengths):
        raise InputError("subjects and trials each take a number, or a list with at least one.")
    # Every size is checked before any is run.
    plans = []
    for count, length in itertools.product(counts, lengths):
        planned = cohort(task, count, length, groups, conditions)
        _require_covariates(agent, planned.design)
        design = Source(agent, planned).design()
        stated = _stated(design, given, groups | conditions)
        source = Source(agent, planned, _assumed(design, pilot) | stated)
        plans.append((source, _nulls(design, stated, against or {})))
    table = pd.concat([_power_of(*plan, runs, options) for plan in plans], ignore_index=True)
    table.attrs["truth"] = {name: each if isinstance(each, float) else str(each) for name, each in source.truth.items()}
    if (table["unconverged"] > MOST_UNCONVERGED * runs).any():
        message = f"Up to {table['unconverged'].max()} of {runs} fits did not converge, and are counted as they are."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return table


def _check_arguments(truth: Any, method: str) -> None:
    if not (truth and isinstance(truth, Mapping)):
        raise InputError("power needs the effect to find, as in truth={'alpha': {'control': 0.3, 'lesion': 0.45}}.")
    if method in METHODS and METHODS[method].per:
        raise InputError(f"method={method!r} fits each subject apart, and has no interval for an effect. Use 'nuts'.")


def agent_of(given: Any) -> Agent:
    model = given.model if isinstance(given, Fit) else registry.model(given)
    if not isinstance(model, Agent):
        raise InputError(f"{model.name} plays no task. Use recover_parameters, with a table like the planned one.")
    return model


def _with_factors(model: Agent, factors: Factors) -> Agent:
    if factors and not (model.effects or any(each.common for each in model.formulas.values())):
        return model.with_settings(effects=" * ".join(map(quoted, factors)))
    return model


def _require_covariates(model: Agent, trials: Trials) -> None:
    for formula in model.formulas_for(trials).values():
        for name in itertools.filterfalse(trials.has, formula.covariates):
            raise InputError(
                f"the model names {name!r}, which the task lacks. Give its levels as between={{{name!r}: [...]}} "
                "(--between) if subjects differ in it, or as within= (--within) if each has them all."
            )


def _assumed(design: Design, pilot: Mapping[str, float]) -> dict[str, float]:
    values = {}
    for name, link in settable(design).items():
        block = design.blocks.get(name)
        if block and block.prior and block.kind != "effect":
            values[name] = round(float(pilot.get(name, link.inverse(block.prior.quantile(0.5)))), 12)
        else:
            values[name] = 0.0
    return values


def _stated(design: Design, truth: Mapping[str, Any], factors: Factors) -> dict[str, Any]:
    """The user's truth, with values by level turned into a centre and effects."""
    links = settable(design)
    stated: dict[str, Any] = {}
    for name, value in truth.items():
        if name not in links:
            raise unknown("parameter", name, links, f"truth of {design.model.name}")
        if not isinstance(value, Mapping):
            stated[name] = _within_range(name, value, links[name]) if isinstance(value, numbers.Real) else value
            continue
        linked = {str(level): links[name](_within_range(name, each, links[name])) for level, each in value.items()}
        factor = next((factor for factor, levels in factors.items() if {*levels} == {*linked}), None)
        if factor is None:
            raise InputError(f"truth of {name} must give a value for each level of one factor: {factors}.")
        reference, *others = factors[factor]
        stated[name] = float(links[name].inverse(np.mean([*linked.values()])))
        for level in others:
            if (effect := f"{name}:{factor}[{level}]") not in links:
                raise InputError(f"truth has {name} differ by {factor}. Give the model '{name} ~ {factor}'.")
            stated[effect] = float(linked[level] - linked[reference])
    return stated


def _within_range(name: str, value: Any, link: Link) -> float:
    if not (isinstance(value, numbers.Real) and np.isfinite(float(value)) and link.lower <= float(value) <= link.upper):
        raise InputError(f"truth of {name} must be a number from {link.lower:g} to {link.upper:g}, not {value!r}.")
    return float(np.clip(float(value), link.lower + EDGE, link.upper - EDGE))


def _nulls(design: Design, stated: Mapping[str, Any], against: Mapping[str, float]) -> dict[str, float]:
    """What each interval must exclude; NaN where 0 is no possible value, which leaves only the width to report."""
    for name in against.keys() - stated.keys():
        raise unknown("entry of truth", name, stated, "against")
    links = settable(design)
    nulls = {name: 0.0 if links[name].lower < 0 < links[name].upper else np.nan for name in stated}
    return nulls | {name: _within_range(name, value, links[name]) for name, value in against.items()}


def _power_of(source: Source, nulls: dict[str, float], runs: int, options: dict[str, Any]) -> pd.DataFrame:
    size = {"subjects": len(source.trials.subjects), "trials": int(np.bincount(source.trials.session).max())}
    if options.get("folder") is not None:
        options = options | {"folder": Path(options["folder"], "{subjects}-subjects-{trials}-trials".format(**size))}
    identity = {"power": source.identity(), "effects": list(nulls)}
    studies = run_study(functools.partial(_study, source, list(nulls)), runs, identity, options)
    rows = []
    for name, null in nulls.items():
        own = pd.DataFrame([each["effects"][name] for each in studies], dtype=float)
        row = size | {"effect": name, "true": own["true"].mean(), "against": null}
        if not np.isnan(null):
            side = np.where(np.isclose(own["true"], null, atol=EDGE), 0, np.sign(own["true"] - null))
            found = ((own["lower"] > null) & (side >= 0)) | ((own["upper"] < null) & (side <= 0))
            lower, upper = stats.binomtest(int(found.sum()), runs).proportion_ci(method="wilson")
            row |= {"power": found.mean(), "lower": lower, "upper": upper}
        rows.append(row | {"clear": own["clear"].mean(), "width": (own["upper"] - own["lower"]).mean()})
    columns = [*size, "effect", "true", "against", "power", "lower", "upper", "clear", "width"]
    return pd.DataFrame(rows, columns=columns).assign(unconverged=sum(not each["converged"] for each in studies))


def _study(source: Source, names: list[str], number: int, rng: np.random.Generator, **options: Any) -> dict[str, Any]:
    design = source.design()
    (effects,), trials = source.draw(design, rng)
    fit = quiet_fit(source.model, trials, rng, **options)
    true = {name: block.link.inverse(effects[block.span])[0] for name, block in design.blocks.items() if block.prior}
    for parameter in design.shown:
        true |= design.shown_effects(parameter, effects)
    summary = fit.summary().set_index("parameter")
    found = {
        name: {"true": float(true[name]), **summary.loc[name, ["lower", "upper"]], "clear": _is_clear(fit, name)}
        for name in names
    }
    return {"effects": found, "converged": fit.converged}


def _is_clear(fit: Fit, effect: str) -> bool | None:
    """Whether any contrast of this effect's parameter and covariates is. None for what is no difference."""
    parameter, _, term = effect.partition(":")
    covariates = {*re.sub(r"\[.*?\]", "", term).split(":")}
    own = [
        row.clear
        for row in fit.contrasts().itertuples()
        if row.parameter == parameter and {*row.covariate.split(":")} == covariates
    ]
    return any(own) if own else None
