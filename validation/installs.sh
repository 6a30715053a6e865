#!/usr/bin/env bash
# Install the committed code outside the checkout in every supported way, and run the demo in each.
# Python 3.12 and 3.13 must be on the PATH, or uv must be able to download them.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cd "$outside"
git clone --quiet "$checkout" clone
uv build --quiet --wheel --out-dir . clone

demo() {
    venv/bin/trialwise demo --overwrite >demo.log
    venv/bin/python -c "import importlib.resources as r; assert (r.files('trialwise') / 'py.typed').is_file()"
    echo "$1: $(tail -n 1 demo.log)"
    rm -rf venv
}

for python in 3.12 3.13; do
    for source in ./trialwise-*.whl "git+file://$checkout"; do
        uv venv --quiet --python "$python" venv
        uv pip install --quiet --python venv "$source"
        demo "Python $python, uv, ${source%%:*}"
        uv venv --quiet --seed --python "$python" venv
        venv/bin/pip install --quiet "$source"
        demo "Python $python, pip, ${source%%:*}"
    done
done

uv venv --quiet --python 3.12 venv
uv pip install --quiet --python venv --resolution lowest-direct --only-binary :all: -r clone/pyproject.toml --extra nwb
uv pip install --quiet --python venv --no-deps ./trialwise-*.whl
uv pip install --quiet --python venv pytest hypothesis
(cd clone && ../venv/bin/pytest --quiet tests/compiler tests/parameters tests/models/statespace tests/results tests/data/test_table.py tests/data/test_files.py | tail -n 1)
demo "Python 3.12, the lower bounds"
