"""Opens a file with data for grades, and finds the one that belongs to a model."""

import logging
from pathlib import Path

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import ModelError
from tensorpotential.foundation import registry
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.cluster_file import DIGEST, ClusterFile
from tensorpotential.grades.npz import Archive
from tensorpotential.model import Model
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.tensor_bundle import TensorBundle
from tensorpotential.model.locate import Location

GradeFile = ActiveSet | ClusterFile

# The key under which a SavedModel of upstream GRACE stores an array of its cluster model.
_VARIABLE_KEY = "_gmm_uq_model/{}/.ATTRIBUTES/VARIABLE_VALUE"

_log = logging.getLogger(__name__)


def read_grade_file(path: Path) -> GradeFile:
    """Open an active set or a cluster model. The content decides which it is."""
    arrays = Archive(path)
    is_active_set = len(arrays) > 0 and set(arrays) <= set(SYMBOLS)
    return ActiveSet(path, arrays) if is_active_set else ClusterFile(path, arrays)


def files_beside(location: Location) -> list[Path]:
    """List the files named gmm_artifacts.npz in the folders of a model."""
    folders = [location.path] if location.kind == "SavedModel" else []
    folders += [path.parent for path in (location.prefix, location.yaml) if path]
    return [x for folder in dict.fromkeys(folders) if (x := folder / UQ_ARTIFACTS).is_file()]


def own_cluster_file(location: Location, model: Model) -> ClusterFile | None:
    """Find a cluster model beside the model that is known to belong to its weights.

    Being in the same folder is not enough: the fit may have continued since the file was built, and
    its grades would then be wrong.
    """
    for path in files_beside(location):
        try:
            file = ClusterFile(path, Archive(path))
            if _is_known_to_belong(file, location):
                file.grade_of(model)
                return file
        except (ModelError, OSError) as error:
            _log.warning("A cluster model is not used: %s", error)
    return None


def _is_known_to_belong(file: ClusterFile, location: Location) -> bool:
    """Whether the file came with this model, or has a hash that can be checked."""
    assert location.prefix
    if location.kind == "SavedModel" and saved_model.has_grades(location.path):
        variables = TensorBundle(location.prefix)
        if _VARIABLE_KEY.format("centroids") in variables.keys():
            return _matches_variables(file, variables)
        return file.path.parent == location.path
    folder = location.prefix.parent
    is_published = location.prefix.name == "checkpoint" and registry.owner_of(folder)
    return DIGEST in file.arrays or bool(is_published and file.path.parent == folder)


def _matches_variables(file: ClusterFile, variables: TensorBundle) -> bool:
    """Whether a SavedModel of upstream GRACE holds the same centres and thresholds."""
    centers, thresholds = (
        variables.read(_VARIABLE_KEY.format(name)) for name in ("centroids", "interp_thresholds")
    )
    if (thresholds.shape, centers.shape) != (file.thresholds.shape, (len(thresholds), *file.shape)):
        return False
    return all(
        np.allclose(centers[k], file.centers(k), rtol=1e-6, atol=0)
        and np.allclose(thresholds[k], file.thresholds[k], rtol=1e-6, atol=0)
        for k in file.indices.values()
    )
