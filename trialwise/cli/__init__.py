"""The command line. Exit status: 0 done, 1 the system failed, 2 bad input, 3 not converged, 130 interrupted."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import click

from trialwise.cli import (
    compare,
    demo,
    events,
    fit,
    inspect,
    models,
    null_test,
    power,
    predict,
    regress,
    reliability,
    report,
    simulate,
)
from trialwise.errors import InputError

COMMANDS = [
    each.command
    for each in (
        demo,
        inspect,
        models,
        fit,
        compare,
        report,
        null_test,
        predict,
        events,
        regress,
        reliability,
        simulate,
        power,
    )
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trialwise")
def trialwise() -> None:
    """Decode what went on inside an animal from its table of trials."""


def main(arguments: Sequence[str] | None = None) -> int:
    _print_any_text()
    _collect_garbage_seldom()
    # Or each idle thread spins for 0.1 s as NumPy and SciPy load.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    try:
        return trialwise.main(arguments, "trialwise", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except (InputError, click.ClickException) as error:
        return _fail(error.format_message() if isinstance(error, click.ClickException) else error, 2)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted. No result was written.", fit.INTERRUPTED)
    except (OSError, MemoryError) as error:
        return _fail(f"{str(error) or 'out of memory'}. No result was written.", fit.FAILED)


def _print_any_text() -> None:
    """Windows gives a pipe or a file its local code page, which lacks the equations' letters and many users' own."""
    encoding = None if os.environ.get("PYTHONIOENCODING") else "utf-8"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _collect_garbage_seldom() -> None:
    """Imports and compiling make over a million lasting objects. To walk through them takes half a second."""
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)


def _fail(message: object, status: int) -> int:
    print(f"trialwise: {' '.join(str(message).splitlines())}", file=sys.stderr)
    return status
