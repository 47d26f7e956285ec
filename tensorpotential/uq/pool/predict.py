"""`grace_uq predict`: adds energies, forces and grades to the structures of a pool."""

import logging
from typing import Any

import numpy as np

from tensorpotential._support.hashing import sha256_of
from tensorpotential.data.prediction_files import PREDICTED, Row, output_format
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import OptionError
from tensorpotential.uq.pool.job import PoolJob, grade_each, grader_of

_log = logging.getLogger(__name__)


def predict_pool(
    job: PoolJob, all_features: bool, features_from: float | None, with_atoms: bool, stop: bool
) -> None:
    """Write the pool with its predictions.

    `all_features` saves the features of all atoms, and `features_from` those of the atoms with at
    least that grade. `with_atoms` keeps the column ase_atoms. With `stop`, a structure that fails
    ends the command.
    """
    job.check_files()
    calc = job.calculator()
    if all_features or features_from is not None:
        if not grader_of(calc).has_clusters:
            raise OptionError("an active set has no features to save. Use `select --dataset`.")
        if output_format(job.output) != "pickle":
            _log.warning("%s cannot hold the features. A .pkl.gz can.", job.output)
    pool = StructureFile(job.pool, job.options)
    # This ties the saved features to the cluster model that gave them.
    digest = sha256_of(job.artifact) if job.artifact else ""

    def row(index: int) -> Row:
        atoms = pool.atoms[index].copy()
        atoms.calc = calc
        forces, found = atoms.get_forces(), calc.results
        values = {key: found.get(name) for name, key in PREDICTED.items()}
        values |= {PREDICTED["forces"]: forces, "gamma": found["gamma"]}
        if "atomic_sigma" in found:
            values["sigma"] = found["atomic_sigma"]
        if all_features:
            values["features"] = found["features"]
        if features_from is not None:
            values |= _candidates(found, features_from) | {"cand_artifact_sha256": digest}
        return values

    rows = grade_each(pool, row, stop)
    job.save(pool, {index: rows.get(index, {}) for index in range(len(pool.records))}, with_atoms)
    largest = np.array([values["gamma"].max() for values in rows.values()])
    message = "Wrote %s. The largest grade of a structure is %.3g in the median, and at most %.3g"
    _log.info(message, job.output, np.median(largest), largest.max())


def _candidates(results: Row, lowest: float) -> dict[str, Any]:
    """The columns for the atoms whose grade is at least `lowest`."""
    atoms = np.flatnonzero(results["gamma"] >= lowest)
    return {
        "cand_atom_index": atoms.astype(np.int32),
        "cand_features": results["features"][atoms].astype(np.float32),
        "cand_gamma": results["gamma"][atoms].astype(np.float32),
        "cand_feature_gamma_min": lowest,
    }
