#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
# With --quick first, it runs only the quick tier, in an environment that has no TensorFlow.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" = --quick ]; then
  slim=$(bash tests/slim_env.sh)
  . "$slim/bin/activate"
  set -- -m "not framework and not slow" "${@:2}"
else
  EXTRAS=test . .ci/environment.sh
fi
unset PYTHONDONTWRITEBYTECODE  # or each of the tests' child processes would compile the package again
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
