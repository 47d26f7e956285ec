"""Small functions that scripts import."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tensorpotential._support.atomic_write import protecting_inputs
from tensorpotential._support.precision import precision_name
from tensorpotential._support.yaml_text import decoded
from tensorpotential.errors import OptionError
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
    """Write the model for only these elements, in this order. It keeps its dtype by default."""
    if isinstance(element_map, Mapping):
        if sorted(element_map.values()) != list(range(len(element_map))):
            raise OptionError(f"the indices of {dict(element_map)} must be 0, 1, 2, …, each once.")
        element_map = sorted(element_map, key=element_map.__getitem__)
    new_yaml = Path(new_potential_file_name).expanduser()
    prefix = Path(str(new_checkpoint_name).removesuffix(".index")).expanduser()
    with reading(potential_file_name):
        location = locate(potential_file_name, checkpoint_name)
        writing.spare_inputs([new_yaml, Path(f"{prefix}.index")], location.files)
        model = with_architecture(open_location(location))
    reduced = model.reduce_elements(element_map).cast(precision_name(param_dtype or model.dtype))
    writing.save_with_checkpoint(reduced, model, new_yaml, prefix)


def load_metrics(path: AnyPath) -> "pandas.DataFrame":
    """A fit's metrics file, with a row for each epoch. Nested keys are joined with dots."""
    import pandas

    text = decoded(Path(path).expanduser().read_bytes())
    try:  # each line is JSON, whose 1e-05 and NaN would be text to YAML
        rows = [json.loads(line.removeprefix("- ")) for line in text.splitlines() if line.strip()]
    except ValueError:
        try:
            rows = yaml.safe_load(text)
        except yaml.YAMLError:
            rows = None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise OptionError(f"{path} is no list of epochs. Pass a fit's test_metrics.yaml, whole.")
    table = pandas.json_normalize(rows)
    for column in table.select_dtypes(exclude="number"):
        numbers = pandas.to_numeric(table[column], errors="coerce")
        table[column] = numbers if numbers.notna().any() else table[column]
    return table
