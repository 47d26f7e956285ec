"""Small data sets with EMT's labels, and the smallest text files."""

import dataclasses
from functools import cache
from pathlib import Path

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

from support import structure_of
from tensorpotential.data.frame import Frame

LABELS = ("energy", "forces", "stress", "corrected_energy")
DETAILS = ("energy_weight", "force_weight", "virial_weight", "config_type", "groups")

# One structure, in each text format that we parse.
TEXT = """2
Lattice="2 0 0 0 4 0 0 0 5" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 stress="1 2 3 4 5 6"
Cu 0.0000 0.0000 0.0000 0.2500 0.5000 -0.7500
Al 1.0000 1.5000 2.0000 -0.2500 -0.5000 0.7500
"""  # noqa: E501
CFG = """BEGIN_CFG
 Size
    2
 Supercell
    2 0 0
    0 4 0
    0 0 5
 AtomData:  id type cartes_x cartes_y cartes_z fx fy fz
    1 1 0 0 0 0.25 0.5 -0.75
    2 0 1 1.5 2 -0.25 -0.5 0.75
 Energy
    -1.5
 PlusStress:  xx yy zz xy xz yz
    -40 -80 -120 -240 -200 -160
 Feature   EFS_by VASP
END_CFG
"""
DUMP = """ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
0 2
0 4
0 5
ITEM: ATOMS id type element x y z fx fy fz
2 1 Al 1 1.5 2 -0.25 -0.5 0.75
1 2 Cu 0 0 0 0.25 0.5 -0.75
"""


@cache
def emt_frames(count=6, rattle=0.08, strain=0.02, repeat=1, elements=("Cu", "Al")):
    rng, frames = np.random.default_rng(count), []
    for index in range(count):
        atoms = bulk("Cu", a=3.7, cubic=True).repeat((repeat, 1, 1))
        atoms.symbols = np.resize(elements, len(atoms)).tolist()
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, strain, (3, 3))), scale_atoms=True)
        atoms.positions += rng.normal(0, rattle, (len(atoms), 3))
        atoms.calc = EMT()
        labels = float(atoms.get_potential_energy()), atoms.get_forces(), atoms.get_stress()
        frames.append(Frame(structure_of(atoms), "emt", index, *labels))
    return tuple(frames)


def varied_frames():
    """Between them they have, and lack, everything that a frame can have."""
    frames = emt_frames()
    slab = dataclasses.replace(frames[3].structure, pbc=np.array([True, False, True]))
    weights = dict(energy_weight=2.0, force_weight=np.arange(4.0), virial_weight=0.0)
    changes = [
        dict(name="first", config_type="é 300 K", groups=("low", "fcc")),
        dict(stress=None, **weights),
        dict(forces=None, groups=("fcc",)),
        dict(structure=slab),
    ]
    return [
        dataclasses.replace(frame, corrected_energy=frame.energy - 1, **change)
        for frame, change in zip(frames, changes, strict=False)
    ]


def write_vasprun(folder, symbols, energies, side=4):
    def table(name, rows):
        lines = "".join(f"<v>{' '.join(map(str, row))}</v>" for row in rows)
        return f'<varray name="{name}">{lines}</varray>\n'

    places = [[0.4 * at, 0, 0] for at in range(len(symbols))]
    structure = f"<crystal>{table('basis', side * np.eye(3))}</crystal>{table('positions', places)}"
    atoms = "".join(f"<rc><c>{symbol}</c><c>1</c></rc>" for symbol in symbols)
    text = '<modeling>\n<kpoints><varray name="kpointlist"><v>0 0 0</v></varray>'
    text += '<varray name="weights"><v>1</v></varray></kpoints>'
    text += f'<atominfo><array name="atoms"><set>{atoms}</set></array></atominfo>'
    text += f'<structure name="initialpos">{structure}</structure>\n'
    for x in energies:
        energy = f'<energy><i name="e_fr_energy">{x}</i><i name="e_0_energy">{x + 0.1}</i></energy>'
        text += f"<calculation><scstep>{energy}</scstep><structure>{structure}</structure>"
        text += f"{table('forces', places)}{table('stress', np.eye(3))}{energy}</calculation>\n"
    Path(folder).mkdir(parents=True)
    Path(folder, "vasprun.xml").write_text(text + "</modeling>\n")


def assert_same_frames(found, expected, fields=LABELS + DETAILS, tolerance=0):
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        pairs = [(getattr(a, name), getattr(b, name)) for name in fields]
        pairs += zip(vars(a.structure).values(), vars(b.structure).values(), strict=True)
        for x, y in pairs:
            if y is None or isinstance(y, str | tuple):
                assert x == y
            else:
                assert np.shape(x) == np.shape(y)
                np.testing.assert_allclose(np.array(x, float), y, rtol=0, atol=tolerance)
