"""The time and memory of LOO on all the mice with 4,000 draws, beside the time of the `recu` fit.

python validation/loo_scale.py FOLDER

The fit is made in another process and saved there, unless it is there already, so that the memory is LOO's own.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import trialwise as tw

MICE = Path(__file__).parents[2] / "shared" / "data" / "mice.csv.gz"
FIT = "import sys, trialwise as tw; tw.fit('recu', sys.argv[1], seed=1).save(sys.argv[2])"

if __name__ == "__main__":
    if not Path(folder := sys.argv[1]).exists():
        subprocess.run([sys.executable, "-c", FIT, MICE, folder], check=True)
    fit, wall, processor = tw.load_fit(folder), time.perf_counter(), time.process_time()
    table = tw.compare([fit], draws=4000)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(table.to_string())
    print(
        f"LOO of {table.attrs['trials']:,} trials × {min(fit.draw_count, 4000):,} draws: {wall:.0f} s "
        f"({processor:.0f} s of CPU) and {peak:.2f} GB at the peak. The fit took {fit.info['seconds']:.0f} s."
    )
    sys.exit(not (peak < 2 and wall <= fit.info["seconds"]))
