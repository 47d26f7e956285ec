#!/usr/bin/env bash
# Sets up .venv if need be, and runs md.py. Arguments go to md.py.
set -euo pipefail
here=$(dirname "$0")
EXTRAS= . "$here/../.ci/environment.sh"
exec python "$here/md.py" "$@"
