"""The work of grace_uq: it builds the files behind extrapolation grades, and selects structures.

A grade below about 1 means that an atom's environment resembles the training data. Grades are
evaluated in tensorpotential.grades, from one of two kinds of file. The modules here make them:

- build.py is `grace_uq build` and `grace_uq activeset`, from a model and its data to a file.
- training_atoms.py computes the features of the training atoms, for both kinds of file.
- cluster_model.py and kmeans.py fit a cluster model, gmm_artifacts.npz.
- maxvol.py finds an active set, the .asi file of an FS model.
- info.py is `grace_uq info`, which describes either file.

pool/ applies the grades to new structures, in `grace_uq predict` and `grace_uq select`.
"""

from typing import NoReturn

# Names of upstream GRACE that this package lacks, each with what takes its place.
_INSTEAD = {
    "GMMUQModel": "TPCalculator.load_uq_artifacts gives the grades of a cluster model",
    "GMMUQArtifactBuilder": "`grace_uq build` makes a cluster model",
    "batched_feature_iterator": "`grace_uq predict --save-features` writes the features",
    "extract_features": "the calculator has them in results['features']",
}


def __getattr__(name: str) -> NoReturn:
    if name in _INSTEAD:
        raise ImportError(f"this package has no {name}: {_INSTEAD[name]}.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
