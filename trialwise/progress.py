"""Progress bars."""

import sys
from collections.abc import Iterable


def watched() -> bool:
    """Whether somebody is likely to see a bar: in a terminal or a notebook."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def track[T](items: Iterable[T], description: str, shown: bool) -> Iterable[T]:
    if not shown:
        return items
    from rich.console import Console
    from rich.progress import track as with_bar

    return with_bar(items, description, console=Console(stderr=True), transient=True)
