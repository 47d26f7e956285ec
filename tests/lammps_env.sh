#!/usr/bin/env bash
# Sets up conda-forge's LAMMPS, with Open MPI, in DIR (default: build/lammps), and prints DIR.
# That package has no C++ headers, so those of the same release come from the wheel on PyPI.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/.ci/conda.sh"
dir=${1:-$root/build/lammps}
if [ ! -e "$dir/ready" ]; then
  {
    from_conda_forge "$dir" 'lammps=2025.07.22=cpu*openmpi*'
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
