#!/usr/bin/env bash
# Sets up conda-forge's LAMMPS, with Open MPI, in DIR (default: build/lammps), and prints DIR.
# That package has no C++ headers, so those of the same release come from the wheel on PyPI.
set -euo pipefail
dir=${1:-$(cd "$(dirname "$0")/.." && pwd)/build/lammps}
if [ ! -e "$dir/ready" ]; then
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "error: this needs micromamba, mamba or conda on PATH." >&2
    exit 1
  }
  {
    "$conda" create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge \
      'lammps=2025.07.22=cpu*openmpi*'
    python3 -m pip download --quiet --no-deps --dest "$dir/wheel" 'lammps==2025.7.22.*'
    python3 - "$dir"/wheel/*.whl <<'PYTHON'
import pathlib, sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as wheel:
    names = [n for n in wheel.namelist() if n.startswith(("lammps/include/", "lammps/cmake/"))]
    wheel.extractall(pathlib.Path(sys.argv[1]).parent, names)
PYTHON
    rm "$dir"/wheel/*.whl
  } >&2
  touch "$dir/ready"
fi
echo "$dir"
