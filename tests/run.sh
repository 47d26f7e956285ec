#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
EXTRAS=test . .ci/environment.sh
unset PYTHONDONTWRITEBYTECODE  # or each of the tests' child processes would compile the package again
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
