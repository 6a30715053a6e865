"""A user's own model, response or task: loaded from their file, or absent from a saved fit."""

import inspect
import sys
import types
import uuid
from pathlib import Path
from typing import Any, NoReturn

from trialwise.errors import InputError, unknown
from trialwise.models.base import Model


def names_file(text: str) -> bool:
    """Whether this is `their_file.py` or `their_file.py:TheirClass`."""
    return text.endswith(".py") or text.rpartition(":")[0].endswith(".py")


class OwnFile:
    """The classes of `their_file.py` or `their_file.py:TheirClass`. Making one runs the file."""

    def __init__(self, text: str) -> None:
        self.path, _, self.name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
        self.module = _run(Path(self.path).expanduser())

    def subclasses(self, base: type) -> dict[str, type]:
        """Those that it defines or imports."""
        classes = {name: each for name, each in vars(self.module).items() if isinstance(each, type)}
        return {name: each for name, each in classes.items() if issubclass(each, base)}

    def pick(self, base: type, name: str | None = None) -> Any:
        """The subclass that was named, or else the only one that the file defines."""
        name = self.name if name is None else name
        noun = base.__name__.lower()
        found = self.subclasses(base)
        defined = [key for key, each in found.items() if each.__module__ == self.module.__name__]
        if not defined and name not in found:
            parent = "Agent" if base is Model else base.__name__
            raise InputError(f"{self.path} defines no {noun}. Write a subclass of trialwise.{parent} in it.")
        if not name and len(defined) > 1:
            raise InputError(f"{self.path} defines {', '.join(defined)}. Name one, as in {self.path}:{defined[0]}.")
        if name and name not in found:
            raise unknown(noun, name, defined, self.path)
        return complete(found[name or defined[0]])


def complete[T: type](kind: T) -> T:
    if inspect.isabstract(kind):
        missing = sorted(kind.__abstractmethods__)  # type: ignore[attr-defined]
        raise InputError(f"{kind.__name__} is incomplete. Define {', '.join(missing)}.")
    return kind


def _run(path: Path) -> types.ModuleType:
    import cloudpickle

    from trialwise.compiler.tracing.mistakes import one_line

    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a built-in name, or their_file.py:TheirClass.") from None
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
    """Stands for a model in a saved fit that needs the user's code. It knows the settings, and computes nothing."""

    def __init__(self, name: str, settings: dict[str, Any], own_response: str | None = None) -> None:
        shared = {key: settings[key] for key in inspect.signature(Model.__init__).parameters if key in settings}
        super().__init__(**shared)
        vars(self)["name"] = name
        self.options = {key: value for key, value in settings.items() if key not in shared}
        self.own_response = own_response
        if own_response:
            self.options["response"] = own_response

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        whose = f"has your own response {self.own_response}" if self.own_response else "is your own model"
        raise InputError(
            f"{self.name} {whose}, and loading a fit runs no code. To compute with it, pass it in: "
            f'tw.load_fit(folder, model="their_file.py:{self.own_response or "TheirAgent"}"), or --own.'
        )

    declared = scored = observed = likelihood = pointwise = predict = latent_draws = replicate = refuse
    log_likelihood = latents = simulate = with_settings = to_pymc = observe = refuse

    def __repr__(self) -> str:
        whose = f"with your own response {self.own_response}" if self.own_response else "your own model"
        return f"{self.name} ({whose}; its code is not loaded)"
