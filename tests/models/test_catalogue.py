import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from trialwise.cli.models import command
from trialwise.models import catalogue
from trialwise.models.registry import MODELS, built_in

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
HEADING = "## Catalogue\n\n"


def test_the_docs_catalogue_is_current():
    assert PAGE.read_text("utf-8").partition(HEADING)[2] == catalogue.markdown() + "\n", f"run python {__file__}"


@pytest.mark.parametrize("name", MODELS)
def test_every_model_states_its_facts(name):
    kind, shown = built_in(name), " ".join(CliRunner().invoke(command, [name]).output.split())
    assert kind.name == name
    for fact in (catalogue.summary(kind), kind.equations, kind.source, kind.conventions, *kind().parameters()):
        assert fact and "".join(fact.split()) in shown.replace(" ", "")


def test_listing_the_models_imports_no_pymc():
    script = "import sys; from trialwise.cli.models import command; command([], standalone_mode=False)"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'pymc' not in sys.modules"], capture_output=True, check=True
    )
    assert [line.split()[0] for line in done.stdout.decode().splitlines()[1 : len(MODELS) + 1]] == list(MODELS)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADING)[0] + HEADING + catalogue.markdown() + "\n", "utf-8")
