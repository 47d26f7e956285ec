"""The work of grace_validate: tests a model, and writes a page, a JSON file and what has failed."""

import io
import json
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ase.io
import pydantic
from ase import Atoms

from tensorpotential import __version__
from tensorpotential._support.atomic_write import note_inputs, write_atomically
from tensorpotential._support.chemistry import covalent_distance
from tensorpotential._support.progress import tracked
from tensorpotential._support.yaml_text import parse_yaml
from tensorpotential.calculator import TPCalculator
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.reading import check_source, read_frames
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError, OptionError, StructureError, suggest
from tensorpotential.execution.loading import open_source
from tensorpotential.execution.structure import species_of
from tensorpotential.model import Model
from tensorpotential.model.model import checked_selection
from tensorpotential.validation.comparison import QUANTITIES, Comparison, Predicted, Residuals
from tensorpotential.validation.dimers import Pair
from tensorpotential.validation.physics import subjects as choose
from tensorpotential.validation.physics.assessment import Assessment, assess
from tensorpotential.validation.physics.dynamics import Length
from tensorpotential.validation.physics.study import label_and_unit
from tensorpotential.validation.report import validation_page
from tensorpotential.validation.report.physics_section import Known

FORMAT_VERSION = 1  # of results.json
_MOST_ELEMENTS = 8  # a model with more is tested only on those that the user names
_SECONDS_PER_PICOSECOND = 1.5  # that one MD run may take
_VACUUM = 7.0  # Å around a failing cluster, for a plane-wave code

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The arguments of grace_validate."""

    model: str
    output: Path  # a folder
    data: Path | None = None
    structures: Path | None = None
    elements: Sequence[str] = ()
    second_model: str | None = None
    known: Path | None = None
    picoseconds: float = 10.0


def validate(job: Job, options: ReadOptions) -> Assessment:
    """Test the model, and write report.html, results.json and failures.extxyz."""
    inputs = [path for path in (job.data, job.structures, job.known) if path]
    for path in inputs:
        check_source(path)
    note_inputs(inputs)
    if job.output.exists() and not job.output.is_dir():
        raise OptionError(f"{job.output} is a file. Give -o the name of a folder.")
    calcs = [_calculator(name) for name in (job.model, job.second_model) if name]
    frames = read_frames(job.data, options) if job.data else []
    subjects, elements = _subjects(job, options, frames, list(calcs[0].element_map))
    for calc in calcs[1:]:
        checked_selection(elements, list(calc.element_map))
    known = _read_known(job.known, subjects) if job.known else {}
    job.output.mkdir(parents=True, exist_ok=True)

    names = ["model", "second model"][: len(calcs)] if frames else []
    errors = [Residuals(_compared(name, x, frames)) for name, x in zip(names, calcs, strict=False)]
    length = Length(job.picoseconds, job.picoseconds * _SECONDS_PER_PICOSECOND)
    own, *second = (assess(x, subjects, _trusted_distances(x, elements), length) for x in calcs)
    for study in own.studies:
        for key in sorted(known.get(study.name, {}).keys() - study.values.keys()):
            hint = suggest(key, study.values)
            _log.warning("%s: %s has no property %r. %s", job.known, study.name, key, hint)

    facts = {"Model": job.model} | ({"Second model": job.second_model} if job.second_model else {})
    facts |= free_atom_facts(calcs[0].models[0]) | {"tensorpotential": __version__}
    page = validation_page(facts, own, second[0] if second else None, known, errors)
    results = {"format_version": FORMAT_VERSION} | _as_json(job.model, own, errors[:1])
    if second:
        results["second_model"] = _as_json(job.second_model, second[0], errors[1:])
    results |= {"known": known} if known else {}
    write_atomically(
        {
            job.output / "report.html": page,
            job.output / "results.json": json.dumps(results, indent=1).encode(),
            job.output / "failures.extxyz": _failing_structures(own),
        }
    )
    _log.info("Wrote report.html, results.json and failures.extxyz into %s", job.output)
    return own


def free_atom_facts(model: object) -> dict[str, str]:
    """A line for a report's summary that says where the energies of the free atoms come from."""
    words = {"data": "from the data", "given": "given", "estimate": "estimated from a table"}
    sources = model.record.free_atoms if isinstance(model, Model) else {}
    groups = {words[x]: [k for k in sources if sources[k] == x] for x in sources.values()}
    listed = "; ".join(f"{' '.join(symbols)}: {text}" for text, symbols in groups.items())
    return {"Free atoms": listed or "their origin is not recorded"}


def _calculator(name: str) -> TPCalculator:
    """A calculator in float64 if the model's form allows it, since the tests take differences."""
    source = open_source(name)
    if isinstance(source, Model):
        return TPCalculator(source, precision="float64")
    return TPCalculator(name, enable_uq_if_available=False)


def _subjects(
    job: Job, options: ReadOptions, frames: Sequence[Frame], known: Sequence[str]
) -> tuple[choose.Subjects, list[str]]:
    """The crystals and molecules to test, and the elements of the dimers and trimers."""
    elements = checked_selection(job.elements, known) if job.elements else []
    own_data = Path(job.model).expanduser() / "training_set.pkl.gz"
    if job.structures:
        file = StructureFile(job.structures, options)
        for problem in file.problems.values():
            raise problem
        if not (found := choose.named(record.structure for record in file.records)):
            raise DataError(f"{job.structures} has no crystal and no molecule. Give a bulk cell.")
        found = choose.of_elements(elements) | found
    elif elements:
        found = choose.of_elements(elements)
    elif frames or own_data.is_file():
        found = choose.of_data(frames or read_frames(own_data, ReadOptions()))
    elif len(known) > _MOST_ELEMENTS:
        raise OptionError(
            f"the model has {len(known)} elements. Name those to test with -e, as in `-e Mo W`, or "
            "give crystals with -s or data with -d."
        )
    else:
        found, elements = choose.of_elements(known), list(known)
    present = {*elements, *(symbol for atoms in found.values() for symbol in atoms.symbols)}
    return found, checked_selection(sorted(present) or known[:_MOST_ELEMENTS], known)


def _trusted_distances(calc: TPCalculator, elements: Sequence[str]) -> dict[Pair, float]:
    """The pairs that the model knows, each with the shortest distance that it has seen.

    Without a record, it is taken to know all pairs down to a little below their usual bond.
    """
    recorded = getattr(calc.models[0], "shortest_distances", None)
    pairs = [(a, b) for a in elements for b in elements if a <= b]
    if recorded is None:
        return {pair: 0.8 * covalent_distance(*pair) for pair in pairs}
    return {pair: recorded[pair] for pair in pairs if pair in recorded}


def _read_known(path: Path, subjects: choose.Subjects) -> Known:
    form = pydantic.TypeAdapter(dict[str, dict[str, pydantic.FiniteFloat]])
    try:
        known = form.validate_python(parse_yaml(path))
    except pydantic.ValidationError:
        raise OptionError(f"{path} must hold lines such as `Mo: {{a: 3.168, C11: 479}}`.") from None
    for name in sorted(known.keys() - subjects.keys()):
        _log.warning("%s: %r is not tested. %s", path, name, suggest(name, subjects))
    return known


def _compared(name: str, calc: TPCalculator, frames: Sequence[Frame]) -> Comparison:
    predictions = []
    for frame in tracked(frames, len(frames), "Predicting"):
        x = frame.structure
        atoms = Atoms(x.numbers, x.positions, cell=x.cell, pbc=x.pbc, calculator=calc)
        try:
            species_of(x.numbers, list(calc.element_map))
            forces, stress = atoms.get_forces(), atoms.get_stress() if x.pbc.all() else None
        except StructureError as error:
            raise DataError(f"{frame.place}: {error}") from None
        predictions.append(Predicted(atoms.get_potential_energy(), forces, stress))
    return Comparison(name, frames, predictions, len(frames))


def _as_json(name: str | None, found: Assessment, errors: Sequence[Residuals]) -> dict[str, Any]:
    values = {x.name: x.values for x in found.studies if x.values}
    result: dict[str, Any] = {
        "model": name,
        "outcome": found.outcome,
        "verdict": found.verdict,
        "failures": [x.text for x in found.findings if x.is_failure],
        "doubts": [x.text for x in found.findings if not x.is_failure],
        "properties": {name: _finite(x) for name, x in values.items()},
        "units": {key: label_and_unit(key)[1] for x in values.values() for key in x},
        "not_tested": list(found.skipped),
    }
    for residuals in errors:
        members = defaultdict(list)
        for k, frame in enumerate(residuals.frames):
            members[frame.config_type or "Default"].append(k)
        result["errors"] = _errors(residuals, None)
        result["errors_by_type"] = {kind: _errors(residuals, x) for kind, x in members.items()}
    return result


def _errors(residuals: Residuals, among: Sequence[int] | None) -> dict[str, Any]:
    return {
        quantity.name.lower(): _finite({"mae": x.mae, "rmse": x.rmse}) | {"unit": quantity.unit}
        for quantity in QUANTITIES
        if (x := residuals.errors(quantity, among))
    }


def _finite(values: Mapping[str, float]) -> dict[str, Any]:
    """JSON has no NaN, so that becomes null."""
    return {key: float(x) if math.isfinite(x) else None for key, x in values.items()}


def _failing_structures(found: Assessment) -> bytes:
    """The structures of the findings as extxyz, without labels, and each in a periodic cell."""
    text = io.StringIO()
    for finding in found.findings:
        if x := finding.structure:
            atoms = Atoms(x.numbers, x.positions, cell=x.cell, pbc=True)
            if not x.pbc.all():
                atoms.center(_VACUUM, [axis for axis in range(3) if not x.pbc[axis]])
            atoms.info = {"config_type": "failure", "finding": finding.text}
            ase.io.write(text, atoms, format="extxyz")
    return text.getvalue().encode()
