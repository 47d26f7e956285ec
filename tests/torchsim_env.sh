#!/usr/bin/env bash
# Sets up Python 3.12 with TorchSim in DIR (default: build/torchsim), and prints DIR. It gets our
# dependencies but TensorFlow; the tests lend it this checkout and the compiled runtime.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/.ci/conda.sh"
dir=${1:-$root/build/torchsim}
if [ ! -e "$dir/ready" ]; then
  {
    from_conda_forge "$dir" python=3.12 pip 'pytorch=*=cpu_generic*'
    "$dir/bin/python" - "$root/pyproject.toml" >"$dir/requirements.txt" <<'PYTHON'
import pathlib, sys, tomllib
project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]
wanted = [*project["dependencies"], *project["optional-dependencies"]["torchsim"], "pytest"]
print(*(name for name in wanted if not name.startswith("tensorflow")), sep="\n")
PYTHON
    "$dir/bin/python" -m pip install --quiet --no-compile --requirement "$dir/requirements.txt"
  } >&2
  touch "$dir/ready"
fi
echo "$dir"
