"""How the contract tries a model that has a task, inputs or a response of its own. Each module here lists `CASES`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    task: Callable  # (trials, sessions) -> a Task, or a table that describes one
    worked: str  # "test_file.py::test_name" in tests/models, where it meets arithmetic done by hand
    options: dict = field(default_factory=dict)
    truth: dict = field(default_factory=dict)  # in place of values that are typical of the priors
    mirror: Callable | None = None  # (table, truth) -> both with the arms swapped; None if the arms differ in kind
    responses: tuple[str, ...] = ("choice",)  # the columns that are empty on a missed trial
    learns_when_missed: bool = False
    recovery: tuple[int, int] = (150, 128)  # trials and sessions


def rotated(table, truth):
    arms = table.choice.cat.categories
    return table.assign(choice=table.choice.cat.rename_categories([*arms[1:], arms[0]]).astype(str)), truth


def own_cases():
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    return {label: case for module in modules for label, case in module.CASES.items()}
