"""Options that several commands share."""

import json
from pathlib import Path
from typing import Any

import click

from trialwise.errors import InputError

seed = click.option("--seed", type=click.IntRange(0), help="The same seed gives the same numbers.")
model = click.option(
    "--model", "model_name", required=True, metavar="NAME", help="See `trialwise models`; or FILE.py:Class."
)


def _response(_context: Any, _parameter: Any, text: str | None) -> dict[str, Any]:
    """As the model's setting. A file is run here alone, since text in a saved fit's settings must never run one."""
    if text is None:
        return {}
    from trialwise.models.own import OwnFile, names_file
    from trialwise.models.responses.base import Response

    return {"response": OwnFile(text).pick(Response) if names_file(text) else text}


response = click.option(
    "--response",
    metavar="NAME",
    callback=_response,
    help="How an agent's preference becomes what was measured; or FILE.py:Class.  [default: softmax]",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace the earlier result in that place.")


def assignments(flag: str, name: str, help: str) -> Any:
    """A repeatable NAME=VALUE option, which arrives as a dict. A value is JSON where it can be, else text."""

    def parse(_context: Any, _parameter: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
        values = {}
        for pair in pairs:
            key, equals, text = (part.strip() for part in pair.partition("="))
            if not (key and equals) or key in values:
                raise InputError(f"{flag} takes NAME=VALUE, each name once; got {pair!r}.")
            try:
                values[key] = json.loads(text.lower() if text in ("True", "False") else text)
            except ValueError:
                values[key] = text
        return values

    return click.option(flag, name, multiple=True, metavar="NAME=VALUE", callback=parse, help=help)


def new_file(path: Path, replace: bool) -> None:
    """Refuse, before any work is done, a place where the result could not be put."""
    from trialwise.data.files import check_writable

    if path.is_dir() or (path.exists() and not replace):
        raise InputError(f"{path} exists. Choose another name{'' if path.is_dir() else ', or pass --overwrite'}.")
    if not path.absolute().parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist. Make it first.")
    check_writable(path)
