"""Cutoffs that differ between pairs of elements."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import ModelError, suggest
from tensorpotential.instructions.instruction import Number

# Each radius in Å, followed by the elements that have it. A pair's cutoff is the mean of two radii.
_NAMED_RADII = {
    "DEFAULT_CUTOFF_1L": """
        5.0 H B C N O F Cl 5.1 S 5.2 Be P Mn 5.4 Si Fe Se Br 5.5 Cr Co Ni Ga Ge 5.6 Ti V Cu As 5.7
        Zn Mo Tc Ru Rh Re Os Ir 5.8 Pd I W Pt 5.9 He Al Nb Ag Sn Sb Te Ta Au 6.0 Li Ne Cd 6.1 Hf
        Bi 6.2 Mg Sc Zr 6.3 Ce Po 6.4 In Tm Lu 6.5 Y Tb Dy Ho Er Hg Tl 6.6 Pm Sm Gd Pb 6.7 Na La
        Pr Nd 6.8 Yb 6.9 Ca Eu 7.0 Ar 7.2 Sr 7.4 Ba 7.5 Kr Ra 7.7 K 7.9 Xe 8.0 Rb Cs Rn Fr
    """,
    "DEFAULT_CUTOFF_2L": """
        5.0 H Be B C N O F Si P S Cl Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Mo Tc Ru Rh Pd W Re
        Os Ir 5.1 He Al Nb Sn Te I Ta Pt 5.2 Ag Sb Au 5.3 Li Ne Cd Bi 5.4 Mg Zr Hf 5.5 Sc Po 5.6
        In Ce 5.7 Er Tm Lu 5.8 Y Gd Tb Dy Ho Hg Tl Pb 5.9 Nd Pm Sm 6.0 Na La Pr 6.1 Ca Yb 6.2 Ar
        Eu 6.5 Sr 6.6 Ba 6.8 Kr Ra 7.0 K 7.1 Xe 7.3 Rb 7.5 Cs Rn Fr
    """,
    "BIG_CUTOFF_2L": """
        5.0 H Be B C N O F Si P S Cl Ge As Se Br Tc 5.1 Te I 5.2 Sb 6.0 He Li Ne Na Mg Al Sc Ti V
        Cr Mn Fe Co Ni Cu Zn Ga Y Zr Nb Mo Ru Rh Pd Ag Cd In Sn La Ce Pr Nd Pm Sm Gd Tb Dy Ho Er
        Tm Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po 6.1 Ca Yb 6.2 Ar Eu 6.5 Sr 6.6 Ba 6.8 Kr Ra
        7.0 K 7.1 Xe 7.3 Rb 7.5 Cs Rn Fr
    """,
    "CUTOFF_2L": """
        5.0 Be C 5.5 B Si P S Se Sb 6.0 H He Li N O F Ne Na Mg Al Cl Sc Ti V Cr Mn Fe Co Ni Cu Zn
        Ga Ge As Br Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Te I La Ce Pr Nd Pm Sm Gd Tb Dy Ho Er Tm Lu
        Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po 6.1 Ca Yb 6.2 Ar Eu 6.5 Sr 6.6 Ba 6.8 Kr Ra 7.0 K
        7.1 Xe 7.3 Rb 7.5 Cs Rn Fr
    """,
}


def _joined_keys(value: Any) -> Any:
    """Write a key such as ("Mo", "Nb") as "MoNb"."""
    if isinstance(value, Mapping):
        return {"".join(key) if isinstance(key, tuple) else key: r for key, r in value.items()}
    return value


PairCutoffs = Annotated[dict[str, Annotated[Number, Field(ge=0)]], BeforeValidator(_joined_keys)]


def cutoff_matrix(
    cutoffs: str | Mapping[str, float], elements: Sequence[str], default: float
) -> np.ndarray:
    """The cutoff of each pair of elements, as a symmetric matrix.

    `cutoffs` is the name of a built-in table, or has keys such as MoNb, Mo (for Mo-Mo) and Mo* (for
    all pairs with Mo). A pair that it does not cover gets `default`.
    """
    index = {symbol: k for k, symbol in enumerate(elements)}
    matrix = np.full((len(elements), len(elements)), float(default))
    if isinstance(cutoffs, str):
        radii = _named_radii(cutoffs)
        known = np.array([radii.get(symbol, np.nan) for symbol in elements])
        means = (known[:, None] + known) / 2
        return np.where(np.isnan(means), matrix, means)
    for key in sorted(cutoffs, key=lambda key: "*" not in key):  # explicit pairs win
        pair = _parse_pair(key)
        for wildcard in elements if "*" in pair else elements[:1]:
            first, second = (wildcard if symbol == "*" else symbol for symbol in pair)
            if first in index and second in index:
                i, j = index[first], index[second]
                matrix[i, j] = matrix[j, i] = cutoffs[key]
    return matrix


def listed_by_pair(
    cutoffs: Mapping[str, float], elements: Sequence[str], default: float
) -> dict[str, float]:
    """Rewrite cutoffs with one explicit entry for each pair of these elements."""
    matrix = cutoff_matrix(cutoffs, elements, default)
    pairs = np.transpose(np.triu_indices(len(elements))).tolist()
    return {elements[i] + elements[j]: float(matrix[i, j]) for i, j in pairs}


def _parse_pair(key: str) -> tuple[str, str]:
    match = re.fullmatch(r"([A-Z][a-z]?|\*)([A-Z][a-z]?|\*)?", key)
    if not match or not set(match.groups()) <= {*SYMBOLS, "*", None}:
        raise ModelError(f"{key!r} is not a pair of elements. Write it like MoNb, Mo or Mo*.")
    return match[1], match[2] or match[1]


def _named_radii(name: str) -> dict[str, float]:
    if name not in _NAMED_RADII:
        raise ModelError(f"there is no cutoff table {name!r}. {suggest(name, _NAMED_RADII)}")
    groups = re.findall(r"([\d.]+)([^\d]+)", _NAMED_RADII[name])
    return {symbol: float(radius) for radius, symbols in groups for symbol in symbols.split()}
