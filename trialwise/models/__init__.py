"""The models. Each built-in class, such as `ReCU` or `QLearning`, can be imported from here."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name[:1].isupper():
        from trialwise.models.registry import MODELS, model_class

        for key, place in MODELS.items():
            if place.endswith(f":{name}"):
                return model_class(key)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
