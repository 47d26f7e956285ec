"""Reads the data of either grade."""

from pathlib import Path

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.formats.active_set import ActiveSet
from tensorpotential.formats.cluster_file import ClusterFile
from tensorpotential.formats.npz import Archive

GradeFile = ActiveSet | ClusterFile


def read_grade_file(path: Path) -> GradeFile:
    """The content tells which kind it is."""
    arrays = Archive(path)
    is_active_set = len(arrays) > 0 and set(arrays) <= set(SYMBOLS)
    return ActiveSet(path, arrays) if is_active_set else ClusterFile(path, arrays)
