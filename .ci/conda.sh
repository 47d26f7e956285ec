# Source this for `from_conda_forge DIR PACKAGE...`, which makes an environment in DIR.
from_conda_forge() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "error: this needs micromamba, mamba or conda on PATH." >&2
    return 1
  }
  "$conda" create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >&2
}
