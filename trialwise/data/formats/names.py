"""What a file's name says of its format."""

from pathlib import Path

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")


def split_name(path: Path) -> tuple[str, str]:
    """The stem and the format's extension: ("rat", ".csv") for rat.CSV.gz."""
    inner = Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path
    return inner.stem, inner.suffix.lower()
