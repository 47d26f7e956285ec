#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
EXTRAS=test . .ci/environment.sh
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
