"""Text files and ASE's formats, as people save them."""

import bz2
import contextlib
import gzip
import logging
import lzma
import re
import sqlite3
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from support import borrowed
from support.data import CFG, DUMP, LABELS, TEXT, assert_same_frames, emt_frames

from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import to_atoms
from tensorpotential.data.reading import read_frames
from tensorpotential.errors import DataError

STRESS = 'stress="1 2 3 4 5 6"'
VIRIAL = 'virial="-40 -240 -200 -240 -80 -160 -200 -160 -120"'


def read(content, name="data.xyz", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_frames(Path(name), ReadOptions(**options))


def assert_is_the_sample(frame):
    assert frame.structure.numbers.tolist() == [29, 13]
    assert frame.structure.positions[1].tolist() == [1, 1.5, 2]
    assert frame.structure.pbc.all() and frame.volume == 40
    assert frame.energy == -1.5
    assert frame.forces.tolist() == [[0.25, 0.5, -0.75], [-0.25, -0.5, 0.75]]
    np.testing.assert_allclose(frame.stress, [1, 2, 3, 4, 5, 6], rtol=1e-14)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "\r\r\n"),
        ("2\nL", "2\n# a comment\nL"),
        (" ", "\xa0"),
        (" ", "\t"),
        ("2\nL", "\ufeff# a comment\n\n 2 \nL"),
        ("\nAl", "\n\nAl"),
        (" 0.7500\n", " 0.7500"),
        ("0.2500", "2.5D-01"),
        ("energy=-1.5", "Energy = '-0.15d1 '"),
        ("energy=", 'cut_off_energy=650 energy_per_atom=-0.75 note="a energy=3" REF_energy='),
        ("energy=-1.5", "energy=-1.4 free_energy=-1.5 REF_energy=-1.4"),
        ("energy=-1.5", "energy=-1.5 dft_energy=-1.5 segregation_energy=0.3"),
        ("forces", "Force"),
        ("forces", "forces_xtb"),
        ("Lattice", "lattice"),
        ("Cu", "CU"),
        (STRESS, VIRIAL),
        (STRESS, f"{STRESS} {VIRIAL}"),
        (STRESS, "calculate_stress=T dft_stress=[[1, 6, 5], [6, 2, 4], [5, 4, 3]]"),
        (STRESS, 'stress="_JSON [[1, 6, 5], [6, 2, 4], [5, 4, 3]]"'),
    ],
)
def test_spellings_of_extxyz(here, old, new):
    assert old in TEXT
    text = TEXT.replace(old, new)
    frames = read(TEXT + text)
    assert [x.index for x in frames] == [0, 1]
    assert_is_the_sample(frames[1])
    assert_is_the_sample(read(text)[0])


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_found_by_content(here, compress):
    content = compress(TEXT.encode("utf-8-sig"))
    assert_is_the_sample(read(content, "data.txt")[0])
    with pytest.raises(DataError, match="cut short"):
        read(content[:-9])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2\nL", "L", "line 5: expected the number of atoms"),
        ("2\nL", "3\nL", "ends at line 8, after 2 of 3"),
        ("2\nL", "2000000000\nL", "1 to 1,000,000"),
        (" 0.7500\n", " 0.7", "line 8: the file ends in the middle"),
        (" 0.7500\n", "\n", "line 8.*7 columns"),
        ("1.5000", "1,5000", "line 8.*'1,5000'"),
        ("1.5000", "nan", r"structure 1\): the positions"),
        ("-0.7500", "NaN", r"structure 1\): forces holds NaN"),
        ("-1.5", "*****", "energy must be one number"),
        ("-1.5", "-1,5", "energy must be one number"),
        ("4 5 6", "4", "6 or 9"),
        (STRESS, "stress=1 2 3 4 5 6", "quotes"),
        ("Cu", "1", "not a chemical symbol"),
        ('Lattice="2 0 0 0 4 0 0 0 5"', 'pbc="T T T"', "no cell vector"),
        ("energy=", "REF_energy=-1.51 energy=", r"REF_energy \(-1.51\), energy.*data.energy_key"),
        ("energy=", "energy=-7 energy=", "differ"),
        (STRESS, f"{STRESS} {VIRIAL.replace('-', '')}", "data.stress_key.*data.virial_key"),
        ("energy=", 'lattice="3 0 0 0 3 0 0 0 3" energy=', "lattice comes twice"),
        ("-1.5", "1e200", "beyond 1e"),
        ("2\nL", "\0\0\0L", "line 5: expected the number of atoms"),
        ("energy", "x" * (2 << 20), "line 6: it is longer"),
    ],
    ids=lambda x: x[:20],
)
def test_bad_extxyz_is_refused_with_its_place(here, old, new, message):
    with pytest.raises(DataError, match=f"data.xyz.*{message}"):
        read(TEXT + TEXT.replace(old, new))


SAVED = {
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "Windows": lambda text: text.replace("\n", "\r\n").encode(),
    "lone CR and tabs": lambda text: text.replace("\n", "\r").replace(" ", "\t").encode(),
    "gaps": lambda text: f"\n# a title\n{text}\n".replace("\n", " \n\n").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_text_format_however_it_is_saved(here, way):
    options = dict(type_map=("Al", "Cu"))
    named = TEXT.replace("energy", "name=é energy"), CFG.replace("EFS_by VASP", "name é")
    for text, name in zip(named, ("A.EXTXYZ", "A.CFG"), strict=True):
        for frame in read(SAVED[way](text * 2), name, **options):
            assert_is_the_sample(frame)
            assert frame.name == "é"
    found = read(SAVED[way](DUMP * 2), "a.txt")
    assert_same_frames(found, read(TEXT * 2), ["forces"])
    if way != "gaps":
        (frame,) = read(SAVED[way](POSCAR), "POSCAR")
        assert frame.volume == 40 and frame.structure.numbers.tolist() == [102]


POSCAR = "é\n1\n2 0 0\n0 4 0\n0 0 5\nNo\n1\nDirect\n0 0 0\n"


def test_a_stray_byte_in_a_comment_or_in_free_text_does_no_harm(here):
    xyz = "# Müller\n" + TEXT.replace("energy", 'comment="5 Å apart" energy')
    cfg = "# Müller\n" + CFG.replace("EFS_by VASP", "note 5 Å")
    for text, name in ((xyz, "a.xyz"), (cfg, "a.cfg")):
        assert_is_the_sample(read(text.encode("latin-1"), name, type_map=("Al", "Cu"))[0])
    assert read(("# Müller\n" + DUMP).encode("latin-1"), "a.dump")[0].forces[0, 0] == 0.25
    assert read(POSCAR.encode("latin-1"), "POSCAR")[0].volume == 40
    assert read(gzip.compress(POSCAR.encode("latin-1")), "POSCAR.gz")[0].volume == 40


def test_a_cif_file_with_a_byte_order_mark(here):
    ase.io.write("a.cif", to_atoms(emt_frames()[0]))
    assert read(Path("a.cif").read_text().encode("utf-8-sig"), "a.cif")[0].atom_count == 4


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("energy", "Config_type=été energy"),
        (STRESS, 'virial="1 2 3 4 5 6" virial_unit=eV/Å^3'),  # or it would be read as eV
        ("stress", "virial(eV/Å^3)"),
    ],
)
def test_a_stray_byte_that_would_change_a_result_is_refused(here, old, new):
    assert read(TEXT.replace(old, new))[0].energy == -1.5
    with pytest.raises(DataError, match=r"data\.xyz, line 2 .*save it as UTF-8"):
        read(TEXT.replace(old, new).encode("latin-1"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_refused_with_the_cure(here, encoding):
    texts = {"a.xyz": TEXT, "a.txt": TEXT, "a.cfg": CFG, "a.dump": DUMP, "POSCAR": POSCAR}
    texts |= {"OUTCAR": " vasp.6.3.0\n", "vasprun.xml": "<modeling>\n", "a.json": "{}"}
    for name, text in texts.items():
        with pytest.raises(DataError, match=f"{name}.*save it as UTF-8"):
            read(text.encode(encoding), name)


def test_a_title_is_passed_over_or_named(here):
    assert_is_the_sample(read("2024 run\n" + CFG, "a.cfg", type_map=("Al", "Cu"))[0])
    with pytest.raises(DataError, match=r"line 1: .*'My run'.*put # before a title"):
        read("My run\n" + TEXT, "a.txt")


def test_elements_that_look_like_truth_values(here):
    (frame,) = read("4\nProperties=species:S:1:pos:R:3\nN 0 0 0\nY 2 0 0\nNo 4 0 0\nF 6 0 0\n")
    assert frame.structure.numbers.tolist() == [7, 39, 102, 9]
    (frame,) = read(CFG, "a.cfg", type_map=("No", "N"))
    assert frame.structure.numbers.tolist() == [7, 102]
    with pytest.raises(DataError, match="'NO' is not a chemical symbol"):
        read(CFG, "a.cfg", type_map=("NO", "N"))


def test_a_dump_has_no_energy_and_every_frame_is_counted(here):
    (frame,) = read(DUMP, "a.dump")
    assert frame.energy is None and frame.forces[0, 0] == 0.25
    frames = read("ITEM: UNITS\nreal\n" + DUMP * 2, "a.dump")
    assert frames[1].forces[0, 0] == pytest.approx(0.25 / 23.0605, rel=1e-5)
    with pytest.raises(
        DataError, match=r"structure 0: .* has 2 atoms, but its NUMBER OF ATOMS is 1"
    ):
        read(DUMP.replace("\n2\n", "\n1\n") + DUMP, "a.dump")


def test_duplicates_agree_to_the_digits_printed(here):
    text = TEXT.replace("energy=-1.5", "energy=-1.234568 REF_energy=-1.23456789")
    assert read(text)[0].energy == -1.23456789
    with pytest.raises(DataError, match="differ"):
        read(text.replace("568", "578"))


def test_keys_settle_a_conflict_and_are_reported(here, caplog):
    caplog.set_level(logging.INFO)
    text = TEXT.replace("energy=", f"REF_energy=-2 {VIRIAL.replace('-', '')} energy=")
    frames = read(text + TEXT, energy_key="REF_energy", virial_key="virial", stress_units="GPa")
    assert [x.energy for x in frames] == [-2, None]
    assert frames[0].stress[0] == -1 and frames[1].stress is None
    assert "2 structures; energy from 'REF_energy' (1); forces from 'forces' (2)" in caplog.text
    with pytest.raises(DataError, match="Did you mean 'REF_energy'"):
        read(text, energy_key="REF_enrgy", stress_key="stress")


def test_units_and_periodicity(here):
    (frame,) = read(TEXT.replace("energy", 'pbc="T F T" energy'), stress_units="-kbar")
    assert frame.stress[0] == pytest.approx(-1 / 1602.176621)
    assert frame.structure.pbc.tolist() == [True, False, True]
    (frame,) = read("2\nwater's half, step 1\n8 0 0 0\nH 1 0 0\n")
    assert frame.structure.numbers.tolist() == [8, 1]
    assert frame.energy is None and not frame.structure.pbc.any()


def test_plain_xyz_needs_no_ending(here):
    assert read("1\nan atom\nH 0 0 0\n", "atom")[0].atom_count == 1


def test_mtp(here):
    older = CFG.replace("PlusStress", "Virial").replace("Supercell", "SuperCell")
    for frame in read(CFG + "\n" + older, "train.cfg", type_map=("Al", "Cu")):
        assert_is_the_sample(frame)
    with pytest.raises(DataError, match=r"type 1 is.*data\.type_map"):
        read(CFG, "train.cfg", type_map=("Al",))
    with pytest.raises(DataError, match=r"line 17 .*ends before END_CFG"):
        read(CFG + CFG[:100], "train.cfg", type_map=("Al", "Cu"))


@pytest.mark.parametrize("name", ["a.extxyz", "a@1.traj", "postgres.db", "a.json"])
def test_what_ase_writes(here, name):
    images = [to_atoms(frame) for frame in emt_frames()]
    for atoms, x in zip(images, emt_frames(), strict=True):
        atoms.calc = SinglePointCalculator(atoms, energy=x.energy, forces=x.forces, stress=x.stress)
        atoms.set_constraint(FixAtoms([0]))  # its force is a label all the same
    ase.io.write(here / name, images)
    assert_same_frames(read_frames(Path(name), ReadOptions()), emt_frames(), LABELS, 1e-8)


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_labels_in_the_keys_and_data_of_a_database(here, name):
    x = emt_frames()[0]
    ase.db.connect(name).write(to_atoms(x), dft_energy=x.energy, data={"forces": x.forces})
    ase.db.connect(name).write(
        to_atoms(x), data={"energy": np.array([x.energy]), "forces": x.forces}
    )
    assert_same_frames(read_frames(Path(name), ReadOptions()), [x, x], LABELS[:2])


def test_a_database_of_another_program_is_left_alone(here):
    with contextlib.closing(sqlite3.connect("a.db")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    content = Path("a.db").read_bytes()
    with pytest.raises(DataError, match="not one of ASE"):
        read_frames(Path("a.db"), ReadOptions())
    assert Path("a.db").read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content"), [("a.xyz", ""), ("a.docx", "words"), ("OUTCAR", "1 2"), ("a.db", "x")]
)
def test_other_files_are_refused(here, name, content):
    with pytest.raises(DataError, match=name):
        read(content, name)


def published_rows():
    text = borrowed("public-files/README.md").read_text().partition("## Right values")[2]
    for line in re.findall(r"^\| `.*", text, re.MULTILINE):
        names, *cells = line.strip("|").split("|")
        numbers = [[float(x) for x in re.findall(r"(?<= )-?[\d.]+", cell)] for cell in cells]
        yield from ((name, *numbers) for name in re.findall("`(.*?)`", names))


def test_public_files_give_their_published_values():
    options = {
        "quip_two_energies_Si.extxyz": dict(energy_key="REF_energy", forces_key="REF_forces"),
        "schnetpack_qm9.db": dict(energy_key="energy_U0"),
        "mtp_old_stress_Mo.cfg": dict(mtp_stress_sign="plus"),  # two frames do not settle it
    }
    rows = list(published_rows())
    assert len(rows) == 20
    for name, count, atoms, energy, force, stress in rows:
        path = borrowed(f"public-files/{name}")
        if name in options or "missing_counts" in name:
            cause = (
                "mtp_stress_sign" if "mtp" in name else "differ" if name in options else "line 11"
            )
            with pytest.raises(DataError, match=cause):
                read_frames(path, ReadOptions(type_map=("Mo",)))
        if "missing_counts" in name:
            continue
        frames = read_frames(
            path, ReadOptions(type_map=("Au", "Ag", "Cu"), **options.get(name, {}))
        )
        first, unit = frames[0], 27.211386245988 if name.endswith(".db") else 1
        assert [len(frames), first.atom_count] == count + atoms, name
        assert first.energy / unit == pytest.approx(energy[0], abs=1e-7), name
        assert (first.forces[0].tolist() if force else first.forces or []) == pytest.approx(
            force, abs=1e-6
        )
        assert (first.stress.tolist() if stress else first.stress or []) == pytest.approx(
            stress, abs=2e-8
        )


@pytest.mark.parametrize(
    ("name", "count", "atoms"),
    [
        ("public-files/pbc_TTF_graphene.xyz", 1, 8640),
        ("public-files/lammps_triclinic_HfO2.data", 1, 96),
        ("public-files/POSCAR_scaled_OH", 1, 2),
        ("public-files/LiFePO4.cif", 1, 112),
        ("data/mlearn/Mo_train.extxyz.gz", 194, 10087),
        ("data/mlearn/Cu_train.extxyz.gz", 262, 27416),
        ("data/mlearn/Ni_train.extxyz.gz", 263, 27420),
        ("data/mlearn/Li_train.extxyz.gz", 241, 11576),
        ("data/mlearn/Si_train.extxyz.gz", 214, 13233),
        ("data/nbmotaw/train.extxyz.gz", 5282, 108464),
        ("data/nbmotaw/test.extxyz.gz", 376, 10448),
        ("data/3bpa/train_300K.xyz.gz", 500, 13500),
        ("data/acac/test_MD_600K.xyz.gz", 650, 9750),
        ("data/acac/isolated_atoms.xyz.gz", 3, 3),
    ],
)
@pytest.mark.slow
def test_sizes_of_real_files(name, count, atoms):
    frames = read_frames(borrowed(name), ReadOptions())
    assert (len(frames), sum(x.atom_count for x in frames)) == (count, atoms)
    assert all((x.energy is not None) == name.startswith("data") for x in frames)


def test_unconverged_steps_are_named(caplog):
    read_frames(borrowed("public-files/vasprun_h2o_md.xml"), ReadOptions())
    assert "unconverged" not in caplog.text
    read_frames(borrowed("public-files/OUTCAR_ch4_unconverged"), ReadOptions())
    assert "2 of 3 structures (0, 1) are unconverged" in caplog.text
