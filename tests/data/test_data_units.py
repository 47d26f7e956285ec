"""Units, however they are stated, and values that pass through a command."""

from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from support.data import DUMP, emt_frames, write_vasprun

from tensorpotential.cli import df2extxyz, extxyz2df, grace_predict, grace_preprocess
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.labels.units import parse_unit
from tensorpotential.data.reading import read_frames
from tensorpotential.data.shards.reading import open_shards
from tensorpotential.errors import DataError

HARTREE, BOHR, KCAL, GPA = 27.211386, 0.52917721, 1 / 23.060548, 1 / 160.21766
MODEL = str(Path(__file__).parents[2] / "examples" / "mo_fs")


def write(header, forces="forces", name="a.xyz"):
    """Every label is 2 in its unit, and the volume is 1000."""
    Path(name).write_text(
        f'2\nLattice="10 0 0 0 10 0 0 0 10" Properties=species:S:1:pos:R:3:{forces}:R:3 {header}\n'
        "Mo 0 0 0 2 0 0\nMo 5 0 0 -2 0 0\n"
    )
    return Path(name)


def read(header, forces="forces", **options):
    return read_frames(write(header, forces), ReadOptions(**options))[0]


@pytest.mark.parametrize(
    ("kind", "factor", "spellings"),
    [
        ("energy", HARTREE, "Ha Hartree a.u. au Eh E_h"),
        ("energy", HARTREE / 2, "Ry rydberg"),
        ("energy", KCAL, "kcal/mol kcal_mol kcal*mol^-1 kcal_per_mole"),
        ("energy", 0.01036427, "kJ/mol"),
        ("energy", 1e-3, "meV"),
        ("forces", HARTREE / BOHR, "hartree/bohr Ha/a0 a.u."),
        ("forces", KCAL, "kcal/mol/Å kcal/mol/Ang kcal/(mol*A) kcal_mol_per_angstrom"),
        ("forces", 0.001036427, "kJ/mol/nm"),
        ("forces", -1, "-eV/A"),
        ("stress", 1, "eV/A3 eV/Å³ eV/Ang^3 eV/Ang**3 eV/Ang/Ang/Ang eV*A^-3"),
        ("stress", HARTREE / BOHR**3, "Ha/Bohr^3 au"),
        ("stress", -GPA / 1e4, "-bar"),
        ("stress", GPA * 1.01325e-4, "atm"),
        ("stress", GPA / 10, "kbar kB"),
        ("length", BOHR, "bohr Bohr a.u."),
    ],
)
def test_spellings(kind, factor, spellings):
    for text in spellings.split():
        assert parse_unit(text, kind).factor == pytest.approx(factor, rel=1e-6), text


@pytest.mark.parametrize(("text", "kind"), [("eV", "forces"), ("GPa", "energy"), ("-A", "length")])
def test_a_unit_of_another_quantity_is_none(text, kind):
    assert parse_unit(text, kind) is None


ATOMIC = 2 * HARTREE, 2 * HARTREE / BOHR
STRESS, VIRIAL = 'stress="2 0 0 0 0 0"', 'virial="2 0 0 0 0 0"'


@pytest.mark.parametrize(
    ("header", "forces", "options", "expected"),
    [
        ("energy=2 energy-unit=hartree force-unit=hartree/bohr", "forces", {}, ATOMIC),
        ("REF_energy=2 REF_energy_units=Ha REF_force_units=au", "REF_forces", {}, ATOMIC),
        ("energy_hartree=2", "forces_hartree_per_bohr", {}, ATOMIC),
        ("energy(Ha)=2", "forces[Ha/Bohr]", {}, ATOMIC),
        ('energy="2 Ha" units="forces:Ha/bohr"', "forces", {}, ATOMIC),
        ("energy=2 Ha unit_of_force=au", "forces", {}, ATOMIC),
        ("energy=2 energy_unit=Ha length_unit=bohr", "forces", {}, ATOMIC),
        ("energy=2 units=atomic", "forces", {}, ATOMIC),
        ("energy=2", "forces", dict(energy_units="Ha", length_units="bohr"), ATOMIC),
        ("energy=2 energy_unit=Ha", "forces", dict(energy_units="au", forces_units="au"), ATOMIC),
        ("U_Ha=2", "F_au", dict(energy_key="U_Ha", forces_key="F_au"), ATOMIC),
        ("energy=2 units=real", "forces", {}, (2 * KCAL, 2 * KCAL)),
        ("energy=2", "forces", dict(energy_units="eV/atom"), (4, 2)),
        ("energy=54.422772 energy_hartree=2", "forces", {}, (2 * HARTREE, 2)),
        ("energy=2 unit_cell=primitive unit=cell dipole_unit=Debye", "forces_eV", {}, (2, 2)),
        ("energy_Au=2", "forces", {}, (2, 2)),
        ("energy=2", "dft_total_gradient", {}, (2, -2)),
        ("energy=2", "gradient", dict(forces_units="-eV/A"), (2, -2)),
    ],
)
def test_energy_and_forces(here, header, forces, options, expected):
    frame = read(header, forces, **options)
    assert (frame.energy, frame.forces[0, 0]) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        (f"{STRESS} stress-unit=GPa", {}, 2 * GPA),
        (STRESS.replace("stress", "stress_kbar"), {}, 0.2 * GPA),
        (STRESS, dict(stress_units="-bar"), -2e-4 * GPA),
        (f"{STRESS} stress_unit=kbar", dict(stress_units="-kbar"), -0.2 * GPA),
        (f"{STRESS} units=au", {}, 2 * HARTREE / BOHR**3),
        (f"{VIRIAL} units=au", {}, -2 * HARTREE / (10 * BOHR) ** 3),
        (f"{VIRIAL} energy_unit=Ha force_unit=au", {}, -2e-3 * HARTREE),
        (VIRIAL, dict(virial_units="-eV/atom"), 4e-3),
        (f"{VIRIAL} virial_unit=GPa", {}, -2 * GPA),
    ],
)
def test_stress_and_virial(here, header, options, expected):
    assert read(header, **options).stress[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("energy=2 energy_unit=Ha", {}, "which unit forces has.*data.forces_units"),
        ("energy=2", dict(forces_units="kcal/mol/A"), "data.energy_units"),
        ("energy=2 length_unit=bohr", {}, "data.energy_units"),
        ("energy=2 energy_unit=calories", {}, "'calories'.*data.energy_units"),
        ("energy=2 units=lj", {}, "'lj'.*data.energy_units"),
        ("length_unit=inch", {}, "'inch'.*data.length_units"),
        ("energy=2 energy_unit=Ha energy-units=eV", {}, "both as 'Ha' and as 'eV'"),
        (f"{STRESS} stress_unit=GPa", dict(stress_units="kbar"), "says kbar, but the file.*GPa"),
        ("energy_eV=2", dict(energy_units="Ha"), "says Ha, but the file"),
        ("energy=2", dict(stress_units="eV"), "'eV' is not a unit of stress"),
    ],
)
def test_doubt_and_contradiction_stop(here, header, options, message):
    with pytest.raises(DataError, match=message):
        read(header, **options)


def test_a_format_with_fixed_units_is_not_converted_twice(here):
    write_vasprun("run", ["Al"], [-1])
    path = Path("run/vasprun.xml")
    for options in (ReadOptions(), ReadOptions(stress_units="-kbar", energy_units="eV")):
        assert read_frames(path, options)[0].stress[0] == pytest.approx(-0.1 * GPA)
    with pytest.raises(DataError, match=r"says kbar, but the file gives its stress in -kbar"):
        read_frames(path, ReadOptions(stress_units="kbar"))
    for start in ("", "ITEM: UNITS\nreal\n"):
        Path("a.dump").write_text(start + DUMP)
        (frame,) = read_frames(Path("a.dump"), ReadOptions(forces_units="kcal/mol/A"))
        assert frame.forces[0, 0] == pytest.approx(0.25 * KCAL, rel=1e-5)


def test_a_unit_without_a_label_is_reported(here, caplog):
    assert read(VIRIAL, stress_units="GPa").stress[0] == -2e-3
    assert "data.stress_units has no effect on a.xyz" in caplog.text


def test_schnetpack(here):
    database = ase.db.connect("a.db")
    data = dict(energy=[2.0], forces=np.array([[2.0, 0, 0]]), stress=2 * np.eye(3)[None])
    database.write(Atoms("H", [[1, 0, 0]], cell=[9, 9, 9], pbc=True), data=data)
    units = dict(energy="Hartree", forces="kcal/mol/Ang", stress="Ha/Bohr/Bohr/Bohr")
    database.metadata = {"_distance_unit": "Bohr", "_property_unit_dict": units}
    (x,) = read_frames(Path("a.db"), ReadOptions())
    found = x.energy, x.forces[0, 0], x.stress[0], x.structure.positions[0, 0], x.volume
    expected = 2 * HARTREE, 2 * KCAL, 2 * HARTREE / BOHR**3, BOHR, (9 * BOHR) ** 3
    assert found == pytest.approx(expected, rel=1e-6)
    database.metadata = {"_property_unit_dict": units | {"energy": "erg"}}
    with pytest.raises(DataError, match="'erg'"):
        read_frames(Path("a.db"), ReadOptions())


def test_schnetpack_with_factors_for_units_and_a_value_per_atom(here):
    database = ase.db.connect("a.db")
    database.write(Atoms("H2", [[0, 0, 0], [1, 0, 0]]), data=dict(energy=[2.0], e_hull=2.0))
    database.metadata = {"_property_unit_dict": dict(energy=1.0, e_hull="meV/atom")}
    (frame,) = read_frames(Path("a.db"), ReadOptions())
    assert (frame.energy, frame.info["e_hull"]) == (2, 0.002)
    database.metadata = {"_property_unit_dict": dict(energy=HARTREE)}
    with pytest.raises(DataError, match=r"'27\.211386'.*data\.energy_units"):
        read_frames(Path("a.db"), ReadOptions())
    assert read_frames(Path("a.db"), ReadOptions(energy_units="Ha"))[0].energy > 54


def test_n2p2_needs_its_units(here):
    pytest.importorskip("ase.io.runner")
    cell = "lattice 9.0 0.0 0.0\nlattice 0.0 9.0 0.0\nlattice 0.0 0.0 9.0\n"
    atom = "atom 1.0 0.0 0.0 H 0.0 0.0 2.0 0.0 0.0\n"
    path = Path("input.data")
    path.write_text(f"begin\n{cell}{atom}energy 2.0\nend\nbegin\n{atom * 2}energy 1.0\nend\n")
    for options in (ReadOptions(), ReadOptions(length_units="A")):
        with pytest.raises(DataError, match=r"data\.energy_units"):
            read_frames(path, options)
    first, second = read_frames(path, ReadOptions(energy_units="Ha", length_units="bohr"))
    assert (first.energy, first.forces[0, 0]) == pytest.approx(ATOMIC, rel=1e-6)
    assert first.volume == pytest.approx((9 * BOHR) ** 3) and not second.structure.pbc.any()
    first, _ = read_frames(path, ReadOptions(energy_units="eV", length_units="A"))
    assert (first.energy, first.forces[0, 0], first.volume) == (2, 2, 729)


def test_each_command_converts_once(here):
    write(f"energy=2 {STRESS} energy_unit=Ha length_unit=bohr stress_unit=GPa")
    assert extxyz2df.main(["a.xyz"]) == df2extxyz.main(["a.pkl.gz", "-o", "b.xyz"]) == 0
    assert grace_preprocess.main(["a.xyz", "-o", "shards"]) == 0
    atoms = Atoms("Mo2", [[0, 0, 0], [5, 0, 0]], cell=[10, 10, 10], pbc=True)
    row = dict(ase_atoms=atoms, energy=2.0, forces=np.array([[2, 0, 0], [-2, 0, 0]]))
    row |= dict(stress=np.arange(2.0, 8), energy_unit="Ha", length_unit="bohr", stress_unit="GPa")
    pd.DataFrame([row]).to_pickle("t.pkl")
    for source, output in [("a.xyz", "c.xyz"), ("a.xyz", "c.traj"), ("t.pkl", "d.xyz")]:
        assert grace_predict.main(["-m", MODEL, "-d", source, "-o", output]) == 0
    labels = ReadOptions("energy", "forces", "stress")
    names = "a.pkl.gz", "b.xyz", "c.xyz", "c.traj", "t.pkl", "d.xyz"
    for x in [open_shards("shards")[0], *(read_frames(Path(y), labels)[0] for y in names)]:
        found = x.energy, x.forces[0, 0], x.stress[0], x.structure.positions[1, 0]
        assert found == pytest.approx((*ATOMIC, 2 * GPA, 5 * BOHR), rel=1e-6), x.source
    assert grace_predict.main(["-m", MODEL, "-d", "t.pkl", "-o", "e.pkl.gz"]) == 0
    table = pd.read_pickle("e.pkl.gz")
    assert table["energy"][0] == pytest.approx(ATOMIC[0]) and "energy_unit" not in table


def test_a_label_with_its_unit_in_its_name_outlives_a_prediction(here):
    write("energy(Ha)=2", "forces[Ha/Bohr]")
    assert grace_predict.main(["-m", MODEL, "-d", "a.xyz", "-o", "b.xyz"]) == 0
    (frame,) = read_frames(Path("b.xyz"), ReadOptions("energy(Ha)", "forces[Ha/Bohr]"))
    assert (frame.energy, frame.forces[0, 0]) == pytest.approx(ATOMIC, rel=1e-6)
    assert ase.io.read("b.xyz").positions[1, 0] == 5


def test_a_doubt_outlives_a_prediction(here):
    write("energy=2 energy_unit=Ha")
    assert grace_predict.main(["-m", MODEL, "-d", "a.xyz", "-o", "b.xyz"]) == 0
    with pytest.raises(DataError, match=r"data\.forces_units"):
        read_frames(Path("b.xyz"), ReadOptions("energy", "forces", "stress_predicted"))


def test_identifiers_stay_text(here):
    texts = dict(pdb="1D66", other="1E66", id="007", run="12e345", formula="NaN")
    quoted = dict(version="1.10", serial="42", element="F", ids="001 002", hash="1e-05")
    numbers = dict(step=12, time=0.5, small=1e-5, flag=True)
    words = [f"{key}={x}" for key, x in (texts | numbers).items()]
    write(" ".join(words + [f'{key}="{x}"' for key, x in quoted.items()]) + ' E="-1D1" hkl="1 1 0"')
    assert grace_predict.main(["-m", MODEL, "-d", "a.xyz", "-o", "b.xyz"]) == 0
    assert extxyz2df.main(["a.xyz"]) == df2extxyz.main(["a.pkl.gz", "-o", "c.xyz"]) == 0
    for name in ("a.xyz", "b.xyz", "c.xyz"):
        (frame,) = read_frames(Path(name), ReadOptions("E", "forces"))
        expected = texts | quoted | numbers
        assert {key: repr(frame.info[key]) for key in expected} == {
            key: repr(x) for key, x in expected.items()
        }
        assert frame.energy == -10 and frame.info["hkl"].tolist() == [1, 1, 0]


@pytest.mark.parametrize("text", ["T T F", "True True False", "1 1 0", "T,T,F"])
def test_pbc_without_quotes(here, text):
    assert read(f"pbc={text} energy=1").structure.pbc.tolist() == [True, True, False]


@pytest.mark.parametrize("header", ["pbc=T F", "relaxed=T T F"])
def test_other_values_without_quotes_are_refused(here, header):
    with pytest.raises(DataError, match="quotes"):
        read(header)


@pytest.mark.parametrize("name", ["o.tsv", "o.txt", "o.parquet", "o.xlsx", "o.csv.gz", "o.h5"])
def test_no_name_of_another_format_gets_a_pickle(here, name, capsys):
    ase.io.write("a.xyz", Atoms("Mo2", emt_frames()[0].structure.positions[:2]))
    assert grace_predict.main(["-m", MODEL, "-d", "a.xyz", "-o", name]) == 1
    assert extxyz2df.main(["a.xyz", "--output-dataset-filename", name]) == 1
    assert df2extxyz.main(["a.xyz", "-o", "o.pkl.gz"]) == 1
    assert capsys.readouterr().err.count(".pkl.gz") == 3 and len(list(here.iterdir())) == 1
