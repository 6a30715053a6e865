"""How worth becomes what was measured."""

import inspect
import pkgutil
from typing import Any

from trialwise.errors import InputError, unknown
from trialwise.models.responses.base import Response

# Name -> module and class, so that only the response in use is imported.
RESPONSES = {
    "softmax": "softmax:Softmax",
    "ddm": "ddm:DriftDiffusion",
    "race": "races:Race",
    "lba": "races:LinearBallistic",
    "normal": "normal:Normal",
    "update": "update:Update",
}


def response_class(which: Any) -> type[Response]:
    """From a built-in name or a class. Text never names a file, since it is saved with a fit."""
    if isinstance(which, str):
        if which not in RESPONSES:
            raise unknown("response", which, RESPONSES)
        return pkgutil.resolve_name(f"{__name__}.{RESPONSES[which]}")
    if not (inspect.isclass(which) and issubclass(which, Response)):
        raise InputError(f"{which!r} is no response. Give a name, such as 'softmax', or a subclass of tw.Response.")
    return which
