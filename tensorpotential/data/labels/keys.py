"""What the name of a key says about its content."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from tensorpotential.data.labels.units import kind_of_unit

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
# These say nothing about who computed the value.
_NEUTRAL = frozenset("free total tot potential pot tensor voigt ev".split())
# These say who did.
_METHODS = frozenset(
    """
    ref reference target true label dft qm scf hf mp2 ccsd cc rpa xtb gfn2 dftb lda gga pbe pbe0
    pbesol scan r2scan hse hse06 b3lyp vasp castep qe espresso aims cp2k gpaw orca abacus emt eam
    pred predicted prediction model ml mlip mace gap ace pace grace nep mtp snap dp nequip chgnet
    calc info data results second corrected uncorrected
    """.split()
)
# These make it another quantity.
_DECOYS = frozenset(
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
    """What a key holds."""

    label: str  # energy, forces, stress or virial
    method: str  # "ref" for REF_energy, and "" for energy
    is_free: bool  # a free energy
    is_usual: bool  # whether we know the method
    is_gradient: bool  # the energy's gradient, which is minus the forces


def _words(key: str) -> list[str]:
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", key))  # Å³ becomes A3
    plain = re.sub(r"(?<![A-Za-z])Au(?![A-Za-z])", "gold", plain)  # and no atomic units
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{3})(?=[A-Z])", "_", plain).lower())


@lru_cache(maxsize=4096)
def meaning(key: str) -> Key | None:
    """The label that a key names, or None if it names another quantity."""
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
    if _DECOYS.intersection(words):
        return None
    method = [x for x in words if x not in _LABELS and x not in _NEUTRAL and x != "atomic"]
    is_free = bool({"free", "freeenergy", "toten"}.intersection(words))
    is_usual = not method or not _METHODS.isdisjoint(method)
    return Key(labels[0], "_".join(method), is_free, is_usual, is_gradient)


def _unit_words(words: list[str]) -> slice:
    """The longest run of words that is a unit, after the name of the quantity."""
    first = next((at for at, x in enumerate(words) if x in _LABELS or x in _GRADIENTS), 0) + 1
    for start in range(first, min(len(words), first + 8)):
        for stop in range(min(len(words), start + 6), start, -1):
            if kind_of_unit("_".join(words[start:stop])) in ("energy", "forces", "stress"):
                return slice(start, stop)
    return slice(0, 0)


@lru_cache(maxsize=4096)
def unit_in_name(key: str) -> str | None:
    """The unit that is part of a key, as in `energy_hartree` or `forces(kcal/mol/A)`."""
    words = _words(key)
    unit, what = "/".join(words[_unit_words(words)]), meaning(key)
    if unit == "ev" and what and what.label in ("forces", "stress"):  # the Å goes without saying
        return "eV/A" if what.label == "forces" else "eV/A3"
    return unit.replace("/per/", "/").replace("/3", "^3") or None


@lru_cache(maxsize=4096)
def plain_key(key: str) -> str:
    """One spelling for keys that mean the same, such as `REF_force` and `ref-forces`."""
    name = "_".join(_LABELS.get(word, word) for word in _words(key))
    return "length" if name in _LENGTHS else name


@lru_cache(maxsize=4096)
def subject_of_unit_key(key: str) -> str | None:
    """What a key such as `energy-unit` gives the unit of, spelt as by `plain_key`.

    It is empty for the key `units` itself, and None for a key that gives no unit.
    """
    words = _words(key)
    rest = [word for word in words if word not in ("unit", "units", "of")]
    is_unit = "unit" in words or "units" in words
    return plain_key("_".join(rest)) if is_unit and words != ["unit", "cell"] else None
