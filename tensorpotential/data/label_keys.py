"""What the name of a key says about its content."""

import re
from functools import lru_cache
from typing import NamedTuple

_LABELS = {
    "energy": "energy", "freeenergy": "energy", "totalenergy": "energy", "toten": "energy",
    "force": "forces", "forces": "forces",
    "stress": "stress", "stresses": "stress",
    "virial": "virial", "virials": "virial",
}  # fmt: skip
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
    constant constants consistent comm committee bias key type scale
    """.split()
)


class Key(NamedTuple):
    label: str  # energy, forces, stress or virial
    method: str  # "ref" for REF_energy, and "" for energy
    is_free: bool  # a free energy
    is_usual: bool  # whether we know the method


@lru_cache(maxsize=4096)
def meaning(key: str) -> Key | None:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{3})(?=[A-Z])", "_", key).lower())
    labels = [_LABELS[word] for word in words if word in _LABELS]
    if len(labels) != 1 or _DECOYS.intersection(words) or key == "energy_corrected":
        return None
    if labels[0] != "forces" and {"atom", "atoms", "atomic"}.intersection(words):
        return None
    method = [x for x in words if x not in _LABELS and x not in _NEUTRAL and x != "atomic"]
    is_free = bool({"free", "freeenergy", "toten"}.intersection(words))
    return Key(labels[0], "_".join(method), is_free, not method or not _METHODS.isdisjoint(method))
