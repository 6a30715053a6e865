"""trialwise models"""

from typing import Any

import click

from trialwise.cli import options


@click.command("models")
@click.argument("name", required=False)
@options.response
def command(name: str | None, response: dict[str, Any]) -> None:
    """List the models, or show the equations, priors, columns and source of one.

    NAME may also be your own, as their_file.py:TheirAgent.
    """
    from trialwise.models import catalogue, registry

    if name is None:
        click.echo(f"{catalogue.overview()}\n\nFor equations and priors: trialwise models NAME")
    else:
        click.echo(catalogue.details(registry.model(name, **response)))
