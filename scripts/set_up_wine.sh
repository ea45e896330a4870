#!/usr/bin/env bash
# Usage: set_up_wine.sh FOLDER PACKAGE... Puts Python for Windows in FOLDER/python, with this checkout and the packages,
# and a Wine prefix in FOLDER/prefix. Needs micromamba, and Debian's wine, wine64 and binutils-mingw-w64-x86-64.
set -euo pipefail
project=$(realpath "$(dirname "$0")/..")
mkdir -p "$1"
cd "$1"
shift
export WINEPREFIX=$PWD/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml="

micromamba create -y -q -p "$PWD/python" --platform win-64 -c conda-forge python=3.12
wine winecfg -v win10 </dev/null

# `platform` asks WMI where it can, and Wine 8 aborts at that.
rm -f python/DLLs/_wmi.pyd

# Rust's standard library calls ProcessPrng, which Wine 8 knows by an older name. This DLL forwards the call.
printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n' >prng.def
x86_64-w64-mingw32-as -o prng.o </dev/null
x86_64-w64-mingw32-ld --shared -e 0 -o prefix/drive_c/windows/system32/bcryptprimitives.dll prng.o prng.def

# pip would choose each package's dependencies for Linux.
micromamba create -y -q -p "$PWD/uv" -c conda-forge uv
packages=python/Lib/site-packages
uv/bin/uv pip install --quiet --target $packages --python-platform x86_64-pc-windows-msvc --python-version 3.12 \
  -r "$project/pyproject.toml" "$@" 'numpy<2'  # later ones call C functions that Wine 8 lacks
echo "Z:$project/src" >$packages/nb_durable.pth

# Every kernel starts from nothing here, so spare each the debugger and the compiler.
rm -r $packages/debugpy*
wine python/python.exe -m compileall -qq -x '[\\/]tests?[\\/]' python/Lib </dev/null 2>&1 | cat || true
