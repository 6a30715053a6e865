"""A user's own model: loaded from their file, or absent from a saved fit."""

import inspect
import sys
import types
import uuid
from pathlib import Path
from typing import Any, NoReturn

from trialwise.errors import InputError, unknown
from trialwise.models.base import Model


def from_file(path: str, name: str) -> type[Model]:
    """Run the file and take a class from it. With no name, the file must define just one model."""
    module = _run(Path(path).expanduser())
    models = {key: value for key, value in vars(module).items() if isinstance(value, type) and issubclass(value, Model)}
    own = [key for key, value in models.items() if value.__module__ == module.__name__]
    if not own and name not in models:
        raise InputError(f"{path} defines no model. Write a subclass of trialwise.Agent in it.")
    if not name and len(own) > 1:
        raise InputError(f"{path} defines {', '.join(own)}. Name one, as in {path}:{own[0]}.")
    if name and name not in models:
        raise unknown("model", name, own, path)
    return models[name or own[0]]


def _run(path: Path) -> types.ModuleType:
    import cloudpickle

    from trialwise.compiler.tracing.mistakes import one_line

    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a model's name, or their_file.py:TheirAgent.") from None
    module = types.ModuleType(f"own_model_{uuid.uuid4().hex}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # No other process can import this module, so its classes travel to workers whole.
    cloudpickle.register_pickle_by_value(module)
    # As when Python runs a script, the file may import those beside it.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    except Exception as error:
        raise InputError(one_line(error, f"{path} cannot be run")) from error
    return module


class Absent(Model):
    """Stands for a user's model in a saved fit. It knows the name and the settings, and computes nothing."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        shared = {key: settings[key] for key in inspect.signature(Model.__init__).parameters if key in settings}
        super().__init__(**shared)
        vars(self)["name"] = name
        self.options = {key: value for key, value in settings.items() if key not in shared}

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise InputError(
            f"{self.name} is your own model, and loading a fit runs no code. To compute with it, pass it in: "
            f'tw.load_fit(folder, model="their_file.py:TheirAgent").'
        )

    declared = scored = observed = likelihood = pointwise = predict = latent_draws = replicate = refuse
    log_likelihood = latents = simulate = with_settings = to_pymc = refuse

    def __repr__(self) -> str:
        return f"{self.name} (your own model; its code is not loaded)"
