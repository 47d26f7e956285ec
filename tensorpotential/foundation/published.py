"""The names, descriptions and download addresses of the published foundation models.

The weights are not part of this package. Their authors distribute them, under their own license.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

HOST = "https://huggingface.co"
LICENSE = "Academic Software License"

_BASE = f"{HOST}/AMS-ICAMS-RUB/grace-foundation-models/resolve"
_DEPTHS = {"FS": "Finnis-Sinclair", "1L": "One layer", "2L": "Two layers", "3L": "Three layers"}
_DATA = {
    "base": "OMat24",
    "OMAT": "OMat24",
    "OAM": "OMat24, then on sAlex and MPtrj",
    "SMAX": "SMAX",
    "SMAX-OMAT": "SMAX and OMat24",
}


@dataclass(frozen=True)
class Published:
    """What the name of a published model says: its depth, its size and its training data."""

    name: str
    depth: str
    size: str  # "small" stands for the first generation, whose names have no size
    data: str


def _catalog() -> Iterator[Published]:
    for data, depth in itertools.product(("OAM", "OMAT"), ("FS", "1L", "2L")):
        yield Published(f"GRACE-{depth}-{data}", depth, "small", data)
    for depth, smax_sizes in [("1L", ["large"]), ("2L", ["large", "medium"])]:
        for size in ("medium", "large"):
            for ending, data in [("base", "base"), ("ft-E", "OMAT"), ("ft-AM", "OAM")]:
                yield Published(f"GRACE-{depth}-OMAT-{size}-{ending}", depth, size, data)
        for data, size in itertools.product(("SMAX", "SMAX-OMAT"), smax_sizes):
            yield Published(f"GRACE-{depth}-{data}-{size}", depth, size, data)
    yield Published("GRACE-3L-OMAT-large", "3L", "large", "OMAT")
    yield Published("GRACE-3L-OMAT-large-ft-AM", "3L", "large", "OAM")


CATALOG = tuple(_catalog())

# Models that their authors have withdrawn, but that scripts still name. Each has its cutoff in Å,
# its former name, and the key in its download address.
RETIRED = {
    "GRACE-1L-MP-r6": (6, "MP_GRACE_1L_r6_4Nov2024", "d92rGQiRlieY6tJ"),
    "GRACE-2L-MP-r5": (5, "MP_GRACE_2L_r5_4Nov2024", "nWyVO8xC38DJw4z"),
    "GRACE-2L-MP-r6": (6, "MP_GRACE_2L_r6_11Nov2024", "42Ivgi3eaLCynwC"),
}


def _metadata(model: Published, name: str) -> dict[str, Any]:
    """The addresses and facts of a model. `name` is its own, or that of its float64 version."""
    is_first = model.size == "small"
    version = "v4" if model.depth == "3L" else "v3"
    tags = ("kk", "kk") if is_first else ("model-v5-uq-v6", f"checkpoint-{version}-uq-v6")
    data = _DATA[model.data] + (", then with more weight on energies" if "ft-E" in name else "")
    cutoff = "5 to 7.5 Angstrom, by pair" if "SMAX" in name else "6 Angstrom"
    kokkos = f"{_BASE}/kk-{version}-uq-v6/kokkos/{model.name}-kokkos.npz"
    return {
        "url": f"{_BASE}/{tags[0]}/models/{name}-model.tar.gz",
        "checkpoint_url": f"{_BASE}/{tags[1]}/checkpoints/{name}-checkpoint.tar.gz",
        **({} if is_first else {"kokkos_url": kokkos}),
        "description": f"{_DEPTHS[model.depth]}, {model.size}. Fitted on {data}. Cutoff {cutoff}.",
        "license": LICENSE,
        "precision": "fp64" if is_first or name != model.name else "fp32",
        "uq": not is_first,
        "parallel": not (is_first and model.depth == "2L"),
    }


def _all_metadata() -> Iterator[tuple[str, dict[str, Any]]]:
    for model in CATALOG:
        yield model.name, _metadata(model, model.name)
        if model.size != "small" and model.depth != "3L":
            yield f"{model.name}-fp64", _metadata(model, f"{model.name}-fp64")
    for name, (cutoff, _, key) in RETIRED.items():
        depth = name.split("-")[1]
        metadata = {
            "url": f"https://ruhr-uni-bochum.sciebo.de/s/{key}/download",
            "description": f"{_DEPTHS[depth]}. Fitted on MPtrj. Cutoff {cutoff} Angstrom. Retired.",
            "license": LICENSE,
            "precision": "fp64",
            "uq": False,
            "parallel": depth == "1L",
        }
        yield name, metadata


METADATA = dict(_all_metadata())


def _aliases() -> Iterator[tuple[str, str]]:
    """The former and the short names, each with the name that it stands for."""
    yield "GRACE-1L-OAM_2Feb25", "GRACE-1L-OAM"
    yield "GRACE_2L_OAM_28Jan25", "GRACE-2L-OAM"
    yield from ((former, name) for name, (_, former, _) in RETIRED.items())
    for model in (model for model in CATALOG if model.size != "small"):
        letter = model.size[0].upper()
        labels = [model.name.replace(model.size, letter)]
        if "-ft-" in model.name:
            labels.append(f"GRACE-{model.depth}-{model.data}-{letter}")
        for label, twin in itertools.product(labels, ("", "-fp64")):
            if model.name + twin in METADATA:
                yield label + twin, model.name + twin


ALIASES = dict(_aliases())
