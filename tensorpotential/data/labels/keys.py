"""Finds out from the name of a key, such as `REF_energy` or `stress_GPa`, what its value is."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from tensorpotential.data.labels.units import kind_of_unit

# The words of a key that name a label.
_LABELS = {
    "energy": "energy", "freeenergy": "energy", "totalenergy": "energy", "toten": "energy",
    "force": "forces", "forces": "forces",
    "stress": "stress", "stresses": "stress",
    "virial": "virial", "virials": "virial",
}  # fmt: skip
_GRADIENTS = frozenset(("gradient", "gradients"))
_LENGTHS = frozenset(
    "length lengths distance pos position positions coord coords coordinates cell lattice".split()
)
# Words that do not change what a key means, as in total_energy.
_NEUTRAL = frozenset("free total tot potential pot tensor voigt ev".split())
# Words that name the method or program that computed the value, as in dft_energy.
_METHODS = frozenset(
    """
    ref reference target true label dft qm scf hf mp2 ccsd cc rpa xtb gfn2 dftb lda gga pbe pbe0
    pbesol scan r2scan hse hse06 b3lyp vasp castep qe espresso aims cp2k gpaw orca abacus emt eam
    pred predicted prediction model ml mlip mace gap ace pace grace nep mtp snap dp nequip chgnet
    calc info data results second corrected uncorrected
    """.split()
)
# Words that make the key name another quantity, as in fermi_energy.
_OTHER_QUANTITIES = frozenset(
    """
    weight weights sigma std var variance error err rmse mae uncertainty diff difference delta tol
    tolerance threshold conv convergence cut cutoff off unit units per peratom local site max min
    mean rms norm mask has calculate compute kinetic kin fermi band bandgap homo lumo formation
    form binding cohesive atomization atomisation adsorption interaction relative hull above
    surface strain barrier activation excitation ionization zero zpe entropy smearing xc exchange
    correlation hartree ewald coulomb dispersion magnetic mag spin shift offset correction
    constant constants consistent comm committee bias key type scale abs neg negative weighted
    """.split()
)


class Key(NamedTuple):
    """The meaning of a key that names a label."""

    label: str  # energy, forces, stress or virial
    method: str  # "ref" for REF_energy, and "" for energy
    is_free: bool  # whether it is a free energy
    is_usual: bool  # whether the method is empty or one of _METHODS
    is_gradient: bool  # whether it is the gradient of the energy, which is minus the forces


def _words(key: str) -> list[str]:
    """Split a key into words in lower case, at punctuation and at capital letters."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", key))  # Å³ becomes A3
    plain = re.sub(r"(?<![A-Za-z])Au(?![A-Za-z])", "gold", plain)  # as au is atomic units
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{3})(?=[A-Z])", "_", plain).lower())


@lru_cache(maxsize=4096)
def meaning(key: str) -> Key | None:
    """Return the label that a key names, or None if it names another quantity."""
    words = _words(key)
    is_gradient = not _GRADIENTS.isdisjoint(words)
    if is_gradient:
        words = ["forces" if x in _GRADIENTS else x for x in words if x != "energy"]
    labels = [_LABELS[word] for word in words if word in _LABELS]
    if len(labels) != 1 or key == "energy_corrected" or key.startswith("w_"):  # pacemaker's weights
        return None
    if labels[0] != "forces" and {"atom", "atoms", "atomic"}.intersection(words):
        return None
    del words[_unit_words(words)]
    if _OTHER_QUANTITIES.intersection(words):
        return None
    method = [x for x in words if x not in _LABELS and x not in _NEUTRAL and x != "atomic"]
    is_free = bool({"free", "freeenergy", "toten"}.intersection(words))
    is_usual = not method or not _METHODS.isdisjoint(method)
    return Key(labels[0], "_".join(method), is_free, is_usual, is_gradient)


def _unit_words(words: list[str]) -> slice:
    """Find the longest run of words that is a unit, after the name of the quantity."""
    first = next((at for at, x in enumerate(words) if x in _LABELS or x in _GRADIENTS), 0) + 1
    for start in range(first, min(len(words), first + 8)):
        for stop in range(min(len(words), start + 6), start, -1):
            if kind_of_unit("_".join(words[start:stop])) in ("energy", "forces", "stress"):
                return slice(start, stop)
    return slice(0, 0)


@lru_cache(maxsize=4096)
def unit_in_name(key: str) -> str | None:
    """Return the unit that is part of a key, as in `energy_hartree` or `forces(kcal/mol/A)`."""
    words = _words(key)
    unit, what = "/".join(words[_unit_words(words)]), meaning(key)
    if unit == "ev" and what and what.label in ("forces", "stress"):  # the Å is implied
        return "eV/A" if what.label == "forces" else "eV/A3"
    return unit.replace("/per/", "/").replace("/3", "^3") or None


@lru_cache(maxsize=4096)
def tells_convergence(key: str) -> bool:
    """Whether a key, such as `scf_converged`, tells if the electronic loop has converged.

    Keys about the ionic loop do not count, because the steps of an unfinished relaxation have good
    labels.
    """
    words = set(re.findall("[a-z]+", re.sub("(?i)converged", "_converged_", key).lower()))
    return "converged" in words and words.isdisjoint(
        "un not non ionic ions geometry geo opt relax relaxation steps iterations".split()
    )


@lru_cache(maxsize=4096)
def plain_key(key: str) -> str:
    """Return one spelling for keys that mean the same, such as `REF_force` and `ref-forces`."""
    name = "_".join(_LABELS.get(word, word) for word in _words(key))
    return "length" if name in _LENGTHS else name


@lru_cache(maxsize=4096)
def subject_of_unit_key(key: str) -> str | None:
    """Return what a key such as `energy-unit` gives the unit of, spelt as by `plain_key`.

    The result is empty for the key `units` itself, and None for a key that gives no unit.
    """
    words = _words(key)
    rest = [word for word in words if word not in ("unit", "units", "of")]
    is_unit = "unit" in words or "units" in words
    return plain_key("_".join(rest)) if is_unit and words != ["unit", "cell"] else None
