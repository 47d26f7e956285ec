#!/usr/bin/env bash
# Sets up build/slim: this checkout without TensorFlow or any other framework, and what the quick
# tests need. It prints that folder, and installs again only after the C++ or pyproject.toml changed.
# If $RUNTIME_FROM names another environment, it borrows that one's runtime and compiles nothing.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
dir=$root/build/slim
if [ ! -e "$dir/ready" ] || [ -n "$(find "$root/cpp_export" "$root/pyproject.toml" -newer "$dir/ready")" ]; then
  {
    echo "Installing into build/slim and compiling the runtime; this takes a few minutes."
    "${PYTHON:-python3}" -m venv "$dir"
    install() { "$dir/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }
    lib=$(echo "$dir"/lib/*/site-packages)/tensorpotential/lib
    [ ! -L "$lib" ] || rm "$lib"
    install --no-deps ${RUNTIME_FROM:+--config-settings=wheel.cmake=false} --editable "$root"
    if [ -n "${RUNTIME_FROM:-}" ]; then
      mkdir -p "${lib%/lib}"
      ln -s "$RUNTIME_FROM${lib#"$dir"}" "$lib"
    fi
    "$dir/bin/python" >"$dir/requirements.txt" <<'PYTHON'
from importlib.metadata import requires
for line in requires("tensorpotential"):
    name, extra = line.partition(";")[0], line.partition("extra == ")[2]
    is_wanted = extra.strip('"') in ("", "data", "dispersion", "test-quick")
    if is_wanted and not name.startswith("tensorflow"):
        print(name)
PYTHON
    install --no-warn-conflicts --requirement "$dir/requirements.txt"
  } >&2
  touch "$dir/ready"
fi
echo "$dir"
