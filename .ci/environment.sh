# Source this to set up .venv with the package and the extras in $EXTRAS, and to enter it.
# It installs again only when the C++ sources, pyproject.toml or the extras have changed.
# $INSTALL_OPTIONS go to pip.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
[ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
. "$root/.venv/bin/activate"

stamp=$(ls -t "$root"/.venv/installed-*"$EXTRAS"* 2>/dev/null | head -n 1) || true
if [ -z "$stamp" ] || [ -n "$(find "$root/cpp_export" "$root/pyproject.toml" -newer "$stamp")" ]; then
  echo "Installing into .venv and compiling the runtime; the first time takes a few minutes." >&2
  quiet=$([ -t 1 ] || echo --quiet) # a terminal gets pip's progress
  python -m pip install $quiet ${INSTALL_OPTIONS:-} --disable-pip-version-check \
    --editable "$root${EXTRAS:+[$EXTRAS]}"
  touch "$root/.venv/installed-$EXTRAS"
fi
