#!/usr/bin/env bash
# Builds the runtime from this checkout, without a network, and runs gpu.py with it.
# Arguments go to gpu.py. docs/gpu.md says what the machine needs.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
work=$PWD/build/gpu

# Packages that the machine lacks can be brought along as wheels, in the folder $WHEELS.
if [ -n "${WHEELS:-}" ]; then
  "$python" -m pip install --quiet --no-index --no-deps --no-compile --upgrade \
    --target "$work/packages" "$WHEELS"/*.whl
fi
cmake -S cpp_export -B "$work/runtime" >/dev/null
cmake --build "$work/runtime" --target grace --parallel "$(nproc)" >/dev/null

export GRACE_LIBRARY=$work/runtime/libgrace.so GRACE_CACHE=$work/cache PYTHONUNBUFFERED=1
export PYTHONPATH=$PWD:$work/packages${PYTHONPATH:+:$PYTHONPATH}
exec "$python" benchmarks/gpu.py "$@"
