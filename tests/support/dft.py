"""Writers of small outputs in the layouts of DFT programs, for frames in eV and Å."""

import json

import numpy as np
from ase.geometry import cell_to_cellpar
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr, GPa, Hartree

from tensorpotential._support.chemistry import SYMBOLS


def rows(table, start="", form="16.8f"):
    return "".join(start + " ".join(format(x, form) for x in row) + "\n" for row in table)


def kilobars(frame):
    """As VASP prints the stress: xx yy zz xy yz zx, and positive under compression."""
    return -10 * frame.stress[[0, 1, 2, 5, 3, 4]] / GPa


def outcar_start(symbols, counts, printed=None):
    titles = "".join(f" POTCAR:    PAW_PBE {x}_pv 04Feb2005\n" for x in symbols)
    return (
        f" vasp.6.3.0 20Jan22 complex\n{titles}{titles}"
        f"   number of ions     NIONS = {sum(counts):6}\n"
        f"   ions per type =            {''.join(f'{x:4}' for x in counts[:printed])}\n\n"
        "   NELM   =     60;   NELMIN=  2; NELMDL= -5\n"
    )


def outcar_step(frame, iterations=9, is_ml=False, has_forces=True, has_vdw=False):
    x, ml, energy = frame.structure, "ML " * is_ml, f"{frame.energy:18.8f}"
    other = " eV    w/o vdW =       -1.00000000" * has_vdw
    text = f"------------------ Iteration      1({iterations:4})  --------------\n" * (not is_ml)
    if has_forces:
        table = np.hstack([x.positions, frame.forces, *[frame.forces / 2] * has_vdw])
        text += (
            f"{rows([kilobars(frame)], '  in kB ')}\n      direct lattice vectors\n{rows(x.cell)}\n"
            f" POSITION                           TOTAL-FORCE (eV/Angst){' (ML)' * is_ml}"
            f"\n -----------\n{rows(table)} -----------\n\n"
        )
    return text + (
        f"  {ml}FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n  ------------\n"
        f"  free  energy {ml or '  '}TOTEN  = {energy}{other} eV\n\n"
        f"  {ml}energy  without entropy= {energy}{other}"
        f"  {ml}energy(sigma->0) = {energy}{other}\n\n"
    )


def ml_ab(frames):
    def section(title, content):
        return f"{'=' * 50}\n     {title}\n{'-' * 50}\n{content}"

    text = f" 1.0 Version\n{'*' * 50}\n     The number of configurations\n{'-' * 50}\n  2\n"
    for number, frame in enumerate(frames, 1):
        x, stress = frame.structure, kilobars(frame)
        text += f"{'*' * 50}\n     Configuration num.      {number}\n"
        text += section("System name", "     alloy\n")
        types = "".join(f"     {SYMBOLS[z]}      1\n" for z in x.numbers)
        text += section("Atom types and atom numbers", types) + section("CTIFOR", " 2.0E-003\n")
        text += section("Primitive lattice vectors (ang.)", rows(x.cell))
        text += section("Atomic positions (ang.)", rows(x.positions))
        text += section("Total energy (eV)", f"  {frame.energy}\n")
        text += section("Forces (eV ang.^-1)", rows(frame.forces))
        text += section("Stress (kbar)", f"     XX YY ZZ\n{'-' * 50}\n{rows([stress[:3]])}")
        text += f"{'-' * 50}\n     XY YZ ZX\n{'-' * 50}\n{rows([stress[3:]])}"
    return text


def matpes_entry(frame):
    x = frame.structure
    sites = [
        {"species": [{"element": SYMBOLS[z], "occu": 1}], "abc": abc.tolist(), "properties": {}}
        for z, abc in zip(x.numbers, x.positions @ np.linalg.inv(x.cell), strict=True)
    ]
    entry = {
        "matpes_id": f"matpes-{frame.index}",
        "structure": {"@module": "os", "lattice": {"matrix": x.cell.tolist()}, "sites": sites},
        "energy": frame.energy,
        "forces": frame.forces.tolist(),
        "abs_forces": np.linalg.norm(frame.forces, axis=1).tolist(),
        "stress": (-10 * frame.stress / GPa).tolist(),
        "cohesive_energy_per_atom": -3.0,
        "bader_charges": None,
    }
    return json.dumps(entry)


def cp2k_start(frame, run_type, ensemble="NVE"):
    x = frame.structure
    shape = cell_to_cellpar(x.cell)
    text = " CP2K| version string:    CP2K version 2024.2\n GLOBAL| Project name      run\n"
    text += f" GLOBAL| Run type      {run_type}\n"
    for name, vector, length in zip("abc", x.cell, shape, strict=False):
        numbers = rows([vector], form="9.3f").rstrip()
        text += f" CELL| Vector {name} [angstrom]: {numbers}   |{name}| = {length:12.6f}\n"
    text += "".join(f" CELL| Angle (b,c), alpha [degree]: {angle:12.6f}\n" for angle in shape[3:])
    text += " CELL| Periodicity     XYZ\n MODULE QUICKSTEP: ATOMIC COORDINATES IN ANGSTROM\n\n"
    for at, (z, place) in enumerate(zip(x.numbers, x.positions, strict=True), 1):
        text += rows([[*place, 4, 28]], f"  {at}  {at} {SYMBOLS[z]}  {z} ")
    return text + f" MD_PAR| Ensemble type    {ensemble}\n" * (run_type == "MD")


def cp2k_step(frame, version, is_converged=True):
    """CP2K's stress is positive under compression. Its layout changed in versions 8 and 2025."""
    forces, stress = frame.forces * Bohr / Hartree, -voigt_6_to_full_3x3_stress(frame.stress) / GPa
    unit = {7: "(a.u.):", 2024: "[a.u.]:", 2025: "[hartree]"}[version]
    text = (
        "  *** SCF run converged in 9 steps ***\n" if is_converged else " SCF run NOT converged\n"
    )
    text += f" ENERGY| Total FORCE_EVAL ( QS ) energy {unit} {frame.energy / Hartree:26.15f}\n\n"
    if version == 2025:
        text += " FORCES| Atomic forces [hartree/bohr]\n FORCES|   Atom     x     y     z     |f|\n"
        text += "".join(
            rows([[*f, 1]], f" FORCES|   {k} ", "16.8E") for k, f in enumerate(forces, 1)
        )
        text += " FORCES| Sum   0.0E+00   0.0E+00   0.0E+00\n"
    else:
        text += " ATOMIC FORCES in [a.u.]\n\n # Atom   Kind   Element     X     Y     Z\n"
        text += "".join(rows([f], f"   {k}   {k}   Cu ") for k, f in enumerate(forces, 1))
        text += " SUM OF ATOMIC FORCES   0.0   0.0   0.0   0.0\n"
    if version == 7:
        text += "\n STRESS TENSOR [GPa]\n\n      X      Y      Z\n"
        return text + "".join(rows([x], f"  {k} ") for k, x in zip("XYZ", stress, strict=True))
    unit, stress = ("bar", stress * 1e4) if version == 2025 else ("GPa", stress)
    text += f"\n STRESS| Analytical stress tensor [{unit}]\n STRESS|     x     y     z\n"
    lines = (rows([x], f" STRESS|   {k} ", "19.11E") for k, x in zip("xyz", stress, strict=True))
    return text + "".join(lines)


def cp2k_xyz(frame, step):
    title = f" i = {step:8}, time =   1.000, E = {frame.energy / Hartree:20.10f}"
    return f"{frame.atom_count:8}\n{title}\n{rows(frame.structure.positions, ' Cu1 ')}"
