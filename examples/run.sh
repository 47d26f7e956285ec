#!/usr/bin/env bash
# Installs the package into .venv if necessary, and runs md.py with the given arguments.
set -euo pipefail
here=$(dirname "$0")
EXTRAS= . "$here/../.ci/environment.sh"
exec python "$here/md.py" "$@"
