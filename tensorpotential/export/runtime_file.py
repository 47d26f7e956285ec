"""Compiles a model, with or without its grades, into the file that the native runtime loads."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.precision import precision_name
from tensorpotential.errors import OptionError
from tensorpotential.grades.files import GradeFile, read_grade_file
from tensorpotential.model.formats.runtime_file import SUFFIX, encode
from tensorpotential.model.model import Model, checked_selection
from tensorpotential.program.inference import GRADES, for_inference
from tensorpotential.program.passes.fold import share_constants


def save_runtime_file(
    model: Model,
    path: str | os.PathLike[str],
    *,
    elements: Sequence[str] | None = None,
    precision: str | None = None,
    exact: bool = False,
    grades: str | os.PathLike[str] | GradeFile | None = None,
) -> None:
    """Write a runtime file (*.grace), which LAMMPS, C programs and ASE can load.

    Args:
        model: The model to compile.
        path: The file to write. Its name must end in .grace.
        elements: The elements to keep. By default, all of the model's.
        precision: The default precision of whoever loads the file. The file itself is float64.
        exact: Keep the radial functions, and do not replace them by spline tables.
        grades: An active set (*.asi) or a cluster model (gmm_artifacts.npz) to include.
    """
    path = Path(path).expanduser()
    if path.suffix != SUFFIX:
        raise OptionError(
            f"{path} must end in {SUFFIX}, so that it replaces no other kind of file."
        )
    write_atomically({path: runtime_content(model, elements, precision, exact, grades)})


def runtime_content(
    model: Model,
    elements: Sequence[str] | None = None,
    precision: str | None = None,
    exact: bool = False,
    grades: str | os.PathLike[str] | GradeFile | None = None,
) -> bytes:
    """Compile a model into the bytes of a runtime file. See `save_runtime_file`."""
    chosen = checked_selection(model.elements if elements is None else elements, model.elements)
    precision = precision_name(precision or model.dtype)
    tables = None if exact else "float64"
    program = for_inference(model.lowered.program, model.weights, chosen, tables)
    if isinstance(grades, (str, os.PathLike)):
        grades = read_grade_file(Path(grades).expanduser())
    if grades is not None:
        head = grades.grade_of(model).program(model.lowered.program, model.weights, chosen, tables)
        further = {name: x for name, x in head.outputs.items() if name.startswith(GRADES)}
        program = share_constants(replace(program, outputs={**program.outputs, **further}))
    seen = model.record.of_elements(chosen).shortest_distances
    return encode(program, precision, model.lowered.has_pair_cutoffs, seen)
