"""The small functions and constants that scripts import from upstream GRACE's `utils`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tensorpotential._support.atomic_write import protecting_inputs
from tensorpotential._support.precision import precision_name
from tensorpotential._support.yaml_text import decoded, explaining_syntax
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.execution.loading import open_location, reading, with_architecture
from tensorpotential.export import writing
from tensorpotential.model.locate import AnyPath, locate
from tensorpotential.potentials.parts import FULL, NATURAL

if TYPE_CHECKING:
    import pandas


class Parity:
    """Lists of [l, parity], for `keep_parity` and `allowed_l_p`."""

    FULL_PARITY = list(map(list, FULL))  # noqa: RUF012
    REAL_PARITY = list(map(list, NATURAL))  # noqa: RUF012
    PSEUDO_PARITY = [[l, -parity] for l, parity in NATURAL]  # noqa: RUF012
    SCALAR, VECTOR, TENSOR = ([pair] for pair in REAL_PARITY[:3])


@protecting_inputs()
def convert_model_reduce_elements(
    element_map: Sequence[str] | Mapping[str, int],
    potential_file_name: AnyPath,
    checkpoint_name: AnyPath,
    new_potential_file_name: AnyPath,
    new_checkpoint_name: AnyPath,
    param_dtype: Any = None,
) -> None:
    """Read a model, and write its model.yaml and checkpoint for only these elements.

    `element_map` lists them in their new order, or maps each to its new index. The model keeps its
    dtype unless `param_dtype` is given.
    """
    if isinstance(element_map, Mapping):
        if sorted(element_map.values()) != list(range(len(element_map))):
            raise OptionError(f"the indices of {dict(element_map)} must be 0, 1, 2, …, each once.")
        element_map = sorted(element_map, key=element_map.__getitem__)
    new_yaml = Path(new_potential_file_name).expanduser()
    prefix = Path(str(new_checkpoint_name).removesuffix(".index")).expanduser()
    with reading(potential_file_name):
        location = locate(potential_file_name, checkpoint_name)
        writing.refuse_to_overwrite_inputs([new_yaml, Path(f"{prefix}.index")], location.files)
        model = with_architecture(open_location(location))
    reduced = model.reduce_elements(element_map).cast(precision_name(param_dtype or model.dtype))
    writing.save_with_checkpoint(reduced, model, new_yaml, prefix)


def load_metrics(path: AnyPath) -> "pandas.DataFrame":
    """Read a fit's metrics file as a table with a row for each epoch.

    Nested keys are joined with dots.
    """
    import pandas

    text = decoded(Path(path).expanduser().read_bytes())
    try:  # A fit writes each line as JSON. YAML would read its 1e-05 and NaN as text.
        rows = [json.loads(line.removeprefix("- ")) for line in text.splitlines() if line.strip()]
    except ValueError:
        try:
            with explaining_syntax(text):
                rows = yaml.safe_load(text)
        except ModelError as error:
            raise OptionError(f"{path}: {error}") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise OptionError(f"{path} is not a list of epochs. Pass a fit's test_metrics.yaml.")
    table = pandas.json_normalize(rows)
    for column in table.select_dtypes(exclude="number"):
        numbers = pandas.to_numeric(table[column], errors="coerce")
        table[column] = numbers if numbers.notna().any() else table[column]
    return table
