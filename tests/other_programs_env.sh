#!/usr/bin/env bash
# Sets up the programs of docs/other-programs.md in DIR (default: build/other-programs), and prints
# DIR. This checkout is installed there without TensorFlow.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
dir=${1:-$root/build/other-programs}
slim=$(bash "$root/tests/slim_env.sh") # it lists our dependencies
{
  "${PYTHON:-python3}" -m venv "$dir"
  install() { "$dir/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check "$@"; }
  install --no-deps --editable "$root"
  install --no-warn-conflicts --requirement "$slim/requirements.txt" torch==2.13.0 \
    ipi janus-core lammps matcalc mpich openmm openmmml
} >&2
touch "$dir/ready"
echo "$dir"
