"""Time trialwise and its peers side by side: uv run --group peers python benchmarks/run.py [NAME...]"""

import subprocess
import sys
from pathlib import Path

NAMES = [
    "gradients",
    "filtering",
    "statespace",
    "agents",
    "reading",
    "commands",
    "sampling",
    "observe",
    "two_step",
    "calls",
    "latents",
    "levels",
    "reports",
]

if __name__ == "__main__":
    here = Path(__file__).parent
    if not (here.parents[1] / "shared").is_dir():
        sys.exit(
            "The benchmarks need the real data sets and the NumPyro peer in ../shared, which are not redistributable."
        )
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"Unknown benchmark {unknown.pop()}. Choose from: {', '.join(NAMES)}.")
    # A process each, so that one's threads and memory do not slow the next.
    sys.exit(max(subprocess.run([sys.executable, here / f"{name}.py"]).returncode for name in sys.argv[1:] or NAMES))
