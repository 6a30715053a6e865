#!/usr/bin/env bash
# Run the tests with the Windows build of Python under Wine, or with the Linux ARM build under QEMU.
#
#     validation/platforms.sh windows|arm [arguments for pytest; by default the tests of the compiler, results and command]
#
# Needs x86-64 Linux with uv, micromamba, and these packages of Debian 12:
#     windows: wine wine64 binutils-mingw-w64-x86-64
#     arm:     qemu-user-static libc6-arm64-cross
# Python comes from conda-forge, and the locked wheels from PyPI. Both are kept in $TRIALWISE_PLATFORMS.
core=(tests/compiler tests/results tests/cli tests/test_cores.py)
set -euo pipefail
platform=${1:?give windows or arm}
shift
checkout=$(cd "$(dirname "$0")/.." && pwd)
place=${TRIALWISE_PLATFORMS:-${XDG_CACHE_HOME:-$HOME/.cache}/trialwise-platforms}/$platform
mkdir -p "$place"
cd "$checkout"

install_python() {
    micromamba create --quiet --yes --prefix "$place/python" --platform "$1" \
        --override-channels --channel conda-forge python=3.13
}

install_wheels() {
    uv export --quiet --frozen --no-dev --no-hashes --no-emit-project >"$place/requirements.txt"
    uv pip install --quiet --python-platform "$1" --python-version 3.13 --target "$2" --compile-bytecode \
        --requirements "$place/requirements.txt" pytest hypothesis
    # For its metadata. The tests import the checkout, which comes first on the path.
    uv pip install --quiet --python-version 3.13 --target "$2" --no-deps "$checkout"
    rm -r "$2/trialwise"
}

prepare_wine() {
    wineboot --init
    # Wine 8 has no working WMI, and lacks the ProcessPrng that Rust's libraries call.
    rm -f "$place/python/DLLs/_wmi.pyd"
    printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$place/random.def"
    x86_64-w64-mingw32-as -o "$place/empty.o" /dev/null
    x86_64-w64-mingw32-ld --shared --entry 0 -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
        "$place/empty.o" "$place/random.def"
}

windows() {
    export WINEPREFIX=$place/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml="
    export WINEPATH="Z:$place/python;Z:$place/python/Library/bin" PYTHONPATH="Z:$checkout"
    if [ ! -e "$place/ready" ]; then
        install_python win-64
        install_wheels x86_64-pc-windows-msvc "$place/python/Lib/site-packages"
        prepare_wine
        touch "$place/ready"
    fi
    # Python under Wine needs pipes, not files, as its standard streams.
    : | wine "$place/python/python.exe" -m pytest -p no:cacheprovider "$@" 2>&1 | cat
}

arm() {
    if [ ! -e "$place/ready" ]; then
        CONDA_OVERRIDE_GLIBC=2.36 install_python linux-aarch64
        install_wheels aarch64-manylinux_2_36 "$place/python/lib/python3.13/site-packages"
        # Python takes this script for its own program, so the processes that tests start are emulated too.
        printf '#!/bin/sh\nexec qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$0" "%s" "$@"\n' \
            "$place/python/bin/python3.13" >"$place/python/bin/emulated"
        chmod +x "$place/python/bin/emulated"
        touch "$place/ready"
    fi
    # QEMU shows the host's /proc/cpuinfo, from which LLVM would read the wrong features.
    export NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+fp-armv8 PYTHONPATH=$checkout
    "$place/python/bin/emulated" -m pytest -p no:cacheprovider "$@"
}

case $platform in
windows | arm) "$platform" "${@:-${core[@]}}" ;;
*) echo "give windows or arm, not $platform" >&2 && exit 2 ;;
esac
