"""The manual as a site. From the repository's root:

    uv run --group docs sphinx-build --fail-on-warning --conf-dir docs/site . site

The root is the source folder, so a relative link means the same on the site as in the repository.
"""

import inspect
import logging
import shutil
from pathlib import Path
from typing import Any

import jupytext
from pygments.lexers import TextLexer
from sphinx.application import Sphinx

import trialwise as tw
from trialwise.models.base import Model

ROOT = Path(__file__).parents[2]
# The sidebar. A page that is not listed joins the first section.
SECTIONS = {
    "From table to paper": [
        "data",
        "models",
        "formulas",
        "inference",
        "checks",
        "latents",
        "signals",
        "figures",
        "planning",
    ],
    "Other tasks": ["tasks", "tracking", "decisions", "offers", "reaction-times", "state-space"],
    "Going further": ["writing-a-model", "pymc", "other-packages"],
    "Reference": ["api", "site/reference", "validation", "benchmarks", "architecture"],
}

project = "trialwise"
release = tw.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "tutorials/*.py"]
exclude_patterns = [".*", "site", "docs/site/conf.py"]
source_suffix = {".md": "markdown", ".py": "markdown", ".rst": "restructuredtext"}

myst_heading_anchors = 4  # as GitHub makes them
smartquotes = False  # they would turn --option into a dash
highlight_language = "text"
default_role = "literal"
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = project
html_copy_source = False
html_show_copyright = False

logging.getLogger("pytensor.configparser").setLevel(logging.WARNING)  # importing the theme turns its chatter on


def _sidebar() -> str:
    sections = {title: [f"docs/{page}" for page in pages] for title, pages in SECTIONS.items()}
    listed = {page for pages in sections.values() for page in pages}
    first, *_, last = sections.values()
    first += sorted({f"docs/{path.stem}" for path in ROOT.glob("docs/*.md")} - listed)
    last.append("CHANGELOG")
    sections["Tutorials"] = sorted(f"tutorials/{path.stem}" for path in ROOT.glob("tutorials/*.py"))
    return "".join(
        "\n".join(["", "```{toctree}", ":hidden:", f":caption: {title}", "", *pages, "```", ""])
        for title, pages in sections.items()
    )


def _reference() -> str:
    """Each public name, then the modules' names, then the methods that every model has."""
    names = {f"trialwise.{name}": getattr(tw, name) for name in tw.__all__}
    for path, module in [(path, each) for path, each in names.items() if inspect.ismodule(each)]:
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        names |= {f"{path}.{name}": getattr(module, name) for name in getattr(module, "__all__", own)}
    names["trialwise.models.base.Model"] = Model
    # A class can have two names, as Task has.
    paths = {value: path for path, value in reversed(names.items()) if _is_documented(value)}
    return "\n".join(_directive(path, value) for value, path in sorted(paths.items(), key=lambda each: _order(each[1])))


def _order(path: str) -> tuple[int, str]:
    return path.count("."), path.lower()


def _is_documented(value: Any) -> bool:
    """Public names are those whose docstring has an example."""
    own = getattr(value, "__module__", None) or ""
    return callable(value) and own.startswith("trialwise") and ">>>" in (value.__doc__ or "")


def _directive(path: str, value: Any) -> str:
    if not inspect.isclass(value):
        return f".. autofunction:: {path}\n"
    methods = [name for name, _ in inspect.getmembers(value, _is_documented) if not name.startswith("_")]
    if value is not Model and issubclass(value, Model):
        methods = [name for name in methods if not hasattr(Model, name)]
    return f".. autoclass:: {path}\n" + "".join(f"\n   .. automethod:: {name}\n" for name in methods)


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += _sidebar()
    elif page == "docs/site/reference":
        source[0] += "\n" + _reference()
    elif page.startswith("tutorials/"):
        notebook = jupytext.reads(source[0], "py:percent")
        cells = [
            each.source if each.cell_type == "markdown" else f"```python\n{each.source}\n```" for each in notebook.cells
        ]
        source[0] = "\n\n".join(cells)


def _add_index(app: Sphinx, error: Exception | None) -> None:
    """A server looks for index.html."""
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", _complete)
    app.connect("build-finished", _add_index)
