"""The tables of a fit whose subjects or sessions were fitted apart, and so have no population.

One such estimate can be anywhere up to the edge of the search, so several are summarised by their median.
"""

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.parameters.declarations import family_of
from trialwise.parameters.design import at_start, unit_keys, unit_of_rows
from trialwise.results import posterior, tables
from trialwise.results.sample import Sample

INTERVAL = ("sd", "lower", "upper")


def summary(fit: Sample) -> pd.DataFrame:
    """Medians over the units, with their quartiles and counts. A single posterior keeps its own mean and interval."""
    if fit.draw_count > 1 and not fit.design.unit.any():
        return tables.summary(fit)
    values = _values(fit, _own_table(fit))
    at_bound = _marked(fit, "at_bound", values.columns) & values.notna()
    medians = _medians(values, at_bound)
    table = pd.DataFrame({"mean": medians} | dict.fromkeys([*INTERVAL, "ess_bulk", "r_hat"], np.nan))
    table["informed"] = _informed(fit).reindex(table.index)
    table["median"] = medians
    for name, share in (("lower_quartile", 0.25), ("upper_quartile", 0.75)):
        table[name] = values.quantile(share).where(values.count() > 1)
    table["estimated"] = values.count()
    table["at_bound"] = at_bound.sum()
    return table.rename_axis("parameter").reset_index()


def estimates(fit: Sample, per: str) -> pd.DataFrame:
    """Each unit's own estimates, empty where its data say nothing. For another `per`, the median of its units."""
    wanted = unit_of_rows(fit.trials, per)
    if per == fit.design.per:
        return _own_estimates(fit)
    own = _own_table(fit)
    values = _values(fit, own)
    members = pd.Series(fit.design.unit).groupby(wanted).unique()
    if (members.map(len) == 1).all():
        described = [f"{name}_{part}" for name in values for part in INTERVAL if fit.draw_count > 1]
        table = own[[*values, *described]].iloc[np.concatenate(members.tolist())]
    else:
        at_bound = _marked(fit, "at_bound", values.columns)
        table = pd.DataFrame([_medians(values.iloc[each], at_bound.iloc[each]) for each in members])
    return pd.concat([unit_keys(fit.trials, wanted, per), table.reset_index(drop=True)], axis=1)


def _own_table(fit: Sample) -> pd.DataFrame:
    return fit.table(f"estimates per {fit.info['per']}", lambda: estimates(fit, fit.info["per"]))


def _own_estimates(fit: Sample) -> pd.DataFrame:
    table = tables.estimates(fit, fit.info["per"])
    labels, hidden = _values(fit, table).columns, fit.model.hidden()
    # A search keeps a probability just above zero, which would read as an estimate of 1e-30.
    table = table.round({name: 12 for name in labels if family_of(name) in hidden})
    for name, untouched in _marked(fit, "not_estimated", labels).items():
        described = [f"{name}_{part}" for part in INTERVAL if fit.draw_count > 1]
        table.loc[untouched, [name, *described]] = np.nan
    return table


def _values(fit: Sample, table: pd.DataFrame) -> pd.DataFrame:
    """The columns of a table of estimates that are the estimates themselves."""
    if fit.draw_count > 1:
        return table[[name for name in table if all(f"{name}_{part}" in table for part in INTERVAL)]]
    return table.iloc[:, fit.design.unit_keys.shape[1] :].drop(columns=list(fit.tree["maxima"].data_vars))


def _marked(fit: Sample, mark: str, labels: pd.Index) -> pd.DataFrame:
    """(units, labels): whether a quantity is a parameter with this mark, or is derived from one."""
    design = fit.design
    record = fit.tree["maxima" if "maxima" in fit.tree else "filter"]
    texts = record[mark].to_numpy() if mark in record else [""] * len(design.unit_keys)
    # A NaN in place of each marked parameter reaches all that is derived from it.
    values = {}
    for name, parameter in design.parameters.items():
        typical = parameter.link.inverse(parameter.prior.centre)
        values[name] = xr.DataArray(
            [[np.nan if f" {name} " in f" {text} " else typical] for text in texts], dims=("unit", "draw")
        )
    found = {
        label: np.isnan(each[:, 0])
        for name, variable in (values | fit.model.derived(fit.trials, values)).items()
        for label, each in posterior.elements(name, variable, ("unit", "draw"))
    }
    # A drifting quantity's average shares the marks of its start, which is what `derived` gave.
    found |= {at_start(name): found[name] for name in design.drifting_quantities}
    return pd.DataFrame(found).reindex(columns=labels, fill_value=False)


def _medians(values: pd.DataFrame, at_bound: pd.DataFrame) -> pd.Series:
    """Of an even number, the middle two are averaged, unless just one is at a bound: its size is arbitrary."""
    medians = pd.Series(np.nan, values.columns)
    for name, column in values.items():
        ordered = column.dropna().sort_values()
        middle = ordered.iloc[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
        inside = middle[~at_bound.loc[middle.index, name]]
        medians[name] = (inside if len(inside) else middle).mean()
    return medians


def _informed(fit: Sample) -> pd.Series:
    """Whether at least half of the units' posteriors have left the prior. Maxima owe it nothing, and have no entry."""
    informed = {}
    effects = fit.effects(min(fit.draw_count, 1000))
    for name, parameter in fit.design.parameters.items():
        if fit.draw_count > 1 and family_of(name) not in fit.model.hidden():
            standard = (effects[:, fit.design.blocks[name].span] - parameter.prior.centre) / parameter.prior.scale
            wide = standard.std(axis=0) > tables.UNINFORMED_WIDTH
            near = np.abs(np.median(standard, axis=0)) < tables.UNINFORMED_SHIFT
            informed[name] = (wide & near).mean() <= 0.5
    return pd.Series(informed, dtype="boolean")
