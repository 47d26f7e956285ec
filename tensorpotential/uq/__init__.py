"""Builds the data of extrapolation grades, and selects structures by them."""

from typing import NoReturn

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
