"""The outputs of DFT programs and the files of other fitting codes give back their labels."""

import gzip
import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import voigt_6_to_full_3x3_stress
from support import borrowed, dft
from support.data import CFG, DUMP, LABELS, assert_same_frames, emt_frames, write_vasprun

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.cli import (
    df2extxyz,
    extxyz2df,
    grace_collect,
    grace_predict,
    grace_preprocess,
    grace_uq,
    gracemaker,
)
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import to_atoms
from tensorpotential.data.reading import read_frames
from tensorpotential.data.shards.reading import open_shards
from tensorpotential.errors import DataError, MissingExtraError

FRAMES = emt_frames()[:3]
START = dft.outcar_start(["Cu", "Al", "Cu", "Al"], [1, 1, 1, 1])
END = " General timing and accounting informations for this job:\n"


def read(name, text=None, **options):
    if text is not None:
        Path(name).write_text(text)
    return read_frames(Path(name), ReadOptions(**options))


def assert_are_the_frames(found, expected=FRAMES, tolerance=2e-6):
    assert_same_frames(found, expected, LABELS, tolerance)
    assert [x.index for x in found] == list(range(len(expected)))


@pytest.mark.parametrize("other", [dict(is_ml=True), dict(has_forces=False)])
def test_an_outcar_gives_only_its_complete_dft_steps(here, other, caplog):
    skipped = dft.outcar_step(emt_frames()[4], **other)
    steps = [dft.outcar_step(x) for x in FRAMES]
    assert_are_the_frames(read("OUTCAR", START + skipped + skipped.join(steps) + skipped + END))
    assert not caplog.text
    with pytest.raises(DataError, match=r"no finished DFT step, but only steps .* \(1\)"):
        read("OUTCAR", START + skipped + END)


def test_an_outcar_with_van_der_waals_columns(here):
    steps = "".join(dft.outcar_step(x, has_vdw=True) for x in FRAMES)
    assert_are_the_frames(read("run.txt", START + steps + END))


def test_an_outcar_that_was_killed_anywhere(here, caplog):
    first, last = START + dft.outcar_step(FRAMES[0], iterations=60), dft.outcar_step(FRAMES[1])
    for length in range(0, len(last) - 2, 37):
        assert_are_the_frames(read("OUTCAR", first + last[:length]), FRAMES[:1])
    assert "did not end" in caplog.text and "(0) are unconverged" in caplog.text


@pytest.mark.parametrize("species", [11, 13])
def test_an_outcar_that_counts_only_ten_species(here, species):
    symbols, counts = SYMBOLS[20 : 20 + species], [1] * (species - 2) + [2, 3]
    numbers = np.repeat(range(20, 20 + species), counts)
    places = np.arange(3.0 * len(numbers)).reshape(-1, 3)
    structure = replace(FRAMES[0].structure, numbers=numbers, positions=places)
    frame = replace(FRAMES[0], structure=structure, forces=-places)
    step = dft.outcar_step(frame) + END
    assert_are_the_frames(read("OUTCAR", dft.outcar_start(symbols, counts) + step), [frame])
    text = dft.outcar_start(symbols, counts, printed=10) + step
    if species > 11:
        with pytest.raises(DataError, match=r"10 of its 13 species.*POSCAR"):
            read("OUTCAR", text)
        to_atoms(frame).write("POSCAR")
    assert_are_the_frames(read("OUTCAR", text), [frame])


def test_a_vasprun_that_was_killed_anywhere(here):
    write_vasprun("run", ["Al", "Cu"], [-5, -6, -7.25])
    text = Path("run/vasprun.xml").read_text()
    for length in range(text.rindex("<calculation>"), text.rindex("</energy>") + 8, 11):
        assert [x.energy for x in read("vasprun.xml", text[:length])] == [-5, -6]
    assert read("vasprun.xml", text[: text.rindex("</calculation>")])[2].energy == -7.25


def test_the_energy_of_a_vasprun_has_no_pv_term(here):
    write_vasprun("run", ["Al"], [-5])
    pressure = '<parameters><i name="PSTRESS">  100.0</i></parameters><atominfo>'
    text = Path("run/vasprun.xml").read_text().replace("<atominfo>", pressure)
    assert read("vasprun.xml", text)[0].energy == pytest.approx(-5 - 64 * 10 / 160.21766)


def test_both_files_of_a_real_run_agree():
    names = "OUTCAR_TiO_v6", "vasprun_TiO_v6.xml"
    assert_are_the_frames(*(read(borrowed(f"public-files/{x}")) for x in names), tolerance=1e-5)


def test_a_run_is_collected_once(here, capsys):
    write_vasprun("runs/a", ["Al"], [-5])
    write_vasprun("runs/b", ["Al"], [-5])
    xml = Path("runs/a/vasprun.xml").read_bytes()
    outcars = [(START + dft.outcar_step(x) + END).encode() for x in FRAMES]
    files = {
        "zipped/OUTCAR.gz": outcars[0],
        "zipped/vasprun.xml.gz": xml,
        "stages/OUTCAR.relax1.gz": outcars[1],
        "stages/vasprun.xml.relax1.gz": xml,
        "stages/OUTCAR.relax2.gz": outcars[2],
        "stages/OUTCAR.relax2_copy.gz": outcars[2],
    }
    for name, content in files.items():
        Path("runs", name).parent.mkdir(exist_ok=True)
        Path("runs", name).write_bytes(gzip.compress(content))
    Path("runs/link").mkdir()
    Path("runs/link/vasprun.xml").symlink_to("../a/vasprun.xml")
    assert grace_collect.main(["-wd", "runs"]) == 0
    names = [os.path.relpath(x, "runs")[:-3] for x in pd.read_pickle("collected.pkl.gz")["name"]]
    assert names == [
        *("a/vasprun.xml", "b/vasprun.xml"),
        *("stages/OUTCAR.relax1.gz", "stages/OUTCAR.relax2.gz", "zipped/OUTCAR.gz"),
    ]
    assert "b/vasprun.xml, structure 0 is the same as" in capsys.readouterr().err


def test_an_unconverged_step_is_remembered_in_a_dataframe(here, caplog):
    Path("OUTCAR").write_text(START + dft.outcar_step(FRAMES[0], iterations=60) + END)
    assert grace_collect.main([]) == 0
    read("collected.pkl.gz")
    assert "collected.pkl.gz: 1 of 1 structures (0) are unconverged" in caplog.text


def test_an_unconverged_run_of_another_program(here, caplog):
    text = (
        "     Program PWSCF v.7.2\n     celldm(1)=   7.500000\n"
        "     number of atoms/cell      =            1\n"
        "     number of atomic types    =            1\n"
        "     crystal axes: (cart. coord. in units of alat)\n"
        + dft.rows(np.eye(3), "  a(1) = ( ").replace("\n", " )\n")
        + "     site n.     atom                  positions (alat units)\n"
        "         1           Al  tau(   1) = (   0.0000000   0.0000000   0.0000000  )\n"
        "!    total energy              =     -2.00000000 Ry\n"
    )
    assert read("a.pwo", text)[0].energy == pytest.approx(-27.2114, abs=1e-4) and not caplog.text
    read("a.pwo", text + "     convergence NOT achieved after 100 iterations: stopping\n")
    assert "the lines 12 are unconverged" in caplog.text


def test_ml_ab(here):
    text = dft.ml_ab(FRAMES)
    assert_are_the_frames(read("ML_ABN", text))
    with pytest.raises(DataError, match=r"structure 2.*'XY YZ ZX' is missing"):
        read("ML_ABN", text[: text.rindex("     XY YZ ZX")])


@pytest.mark.parametrize(
    "layout", ["[{}, {}, {}]", "{}\n{}\n{}\n", '{{"a": {{"x": {}, "y": {}}}, "b": {}}}']
)
def test_matpes(here, layout):
    text = layout.format(*map(dft.matpes_entry, FRAMES))
    assert_are_the_frames(read("a.json", text))
    with pytest.raises(DataError, match="cut short"):
        read("a.json", text.rstrip()[:-1])
    with pytest.raises(DataError, match=r"unit of stress.*data\.stress_units"):
        read("a.json", text.replace("matpes_id", "label"))
    assert_are_the_frames(read("a.json", stress_units="-kbar"))


def test_a_json_list_is_read_in_pieces(here):
    entries = [dft.matpes_entry(x) + " " * 400_000 for x in FRAMES * 2]
    assert_are_the_frames(read("a.json", f"[{','.join(entries)}]"), FRAMES * 2)


@pytest.mark.parametrize("version", [7, 2024, 2025])
def test_a_single_point_of_cp2k(here, version, caplog):
    """A log may hold several runs, of which the first did not get far."""
    starts = [dft.cp2k_start(x, "ENERGY_FORCE") for x in FRAMES]
    steps = [dft.cp2k_step(x, version, is_converged=x.index != 1) for x in FRAMES]
    text = starts[2] + "".join(map(str.__add__, starts, steps))
    found = read("a.out", text)
    assert_are_the_frames(found, tolerance=5e-4)  # a turned cell has only three decimals
    assert [x.volume for x in found] == pytest.approx([x.volume for x in FRAMES], rel=1e-6)
    assert "1 of 3 structures (1) are unconverged" in caplog.text


def test_md_of_cp2k(here):
    """The trajectory has every second step, and the cell changes."""
    frames, folder = emt_frames()[:5], Path("run")
    folder.mkdir()
    log = dft.cp2k_start(frames[0], "MD", "NPT_F") + "".join(dft.cp2k_step(x, 2024) for x in frames)
    (folder / "md.log").write_text(log)
    with pytest.raises(DataError, match=r"pos-1\.xyz"):
        read("run")
    (folder / "run-pos-1.xyz").write_text("".join(dft.cp2k_xyz(x, x.index) for x in frames[::2]))
    with pytest.raises(DataError, match="MOTION/PRINT/CELL"):
        read("run")
    cells = (dft.rows([[0, *x.structure.cell.ravel(), x.volume]], f"{x.index} ") for x in frames)
    (folder / "run-1.cell").write_text("#   Step   Time [fs]\n" + "".join(cells))
    assert_are_the_frames(read("run"), frames[::2])
    killed = log[: log.rindex("SUM OF ATOMIC") - 9]
    assert_are_the_frames(read("run/md.log", killed), frames[:3:2])


def write_deepmd(folder, frames, is_raw=False, has_map=True):
    Path(folder, "" if is_raw else "set.000").mkdir(parents=True)
    Path(folder, "type.raw").write_text("1 0 1 0\n")
    if has_map:
        Path(folder, "type_map.raw").write_text("Al\nCu\n")
    arrays = {
        "box": [x.structure.cell for x in frames],
        "coord": [x.structure.positions for x in frames],
        "energy": [x.energy for x in frames],
        "force": [x.forces for x in frames],
        "virial": [-x.volume * voigt_6_to_full_3x3_stress(x.stress) for x in frames],
    }
    for name, values in arrays.items():
        table = np.reshape(values, (len(frames), -1))
        if is_raw:
            np.savetxt(Path(folder, f"{name}.raw"), table)
        else:
            np.save(Path(folder, "set.000", name), table)


def test_deepmd(here):
    write_deepmd("data/a", FRAMES[:2])
    write_deepmd("data/b/c", FRAMES[2:], is_raw=True, has_map=False)
    with pytest.raises(DataError, match=r"no type_map.raw.*data\.type_map"):
        read("data")
    assert_are_the_frames(read("data", type_map=("Al", "Cu")))
    assert grace_preprocess.main(["data", "-o", "shards", "--type-map", "Al", "Cu"]) == 0
    assert_are_the_frames(open_shards("shards"))


def test_deepmd_with_mixed_types(here):
    write_deepmd("data", FRAMES)
    Path("data/type.raw").write_text("0 0 0 0\n")
    np.save("data/set.000/real_atom_types", [[1, 0, 1, 0]] * 3)
    assert_are_the_frames(read("data"))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_deepmd_runs_no_pickle(here):
    write_deepmd("data", FRAMES)
    np.save("data/set.000/energy", np.array([Trap()] * 3))
    with pytest.raises(DataError, match="dpdata cannot read it"):
        read("data")
    assert not Path("ran").exists()


def test_aselmdb(here):
    import lmdb
    from ase_db_backends.aselmdb import LMDBDatabase

    Path("set").mkdir()
    for name, frames in (("set/a.aselmdb", FRAMES[:2]), ("set/b.aselmdb", FRAMES[2:])):
        with LMDBDatabase(name, use_lock_file=False) as database:
            for x in frames:
                atoms, labels = to_atoms(x), dict(energy=x.energy, forces=x.forces, stress=x.stress)
                atoms.calc = SinglePointCalculator(atoms, **labels)
                database.write(atoms, data={"sid": "007"})
    before = {x: x.read_bytes() for x in Path("set").iterdir()}
    assert_are_the_frames(read("set/a.aselmdb"), FRAMES[:2])
    assert_are_the_frames(found := read("set"))
    assert found[2].info["sid"] == "007"
    assert {x: x.read_bytes() for x in Path("set").iterdir()} == before

    Path("cut.aselmdb").write_bytes(before[Path("set/a.aselmdb")][:8192])
    with pytest.raises(DataError, match="cut short"):
        read("cut.aselmdb")
    with lmdb.open("old.lmdb", subdir=False) as environment, environment.begin(write=True) as rows:
        rows.put(b"0", pickle.dumps(Trap()))
    with pytest.raises(DataError, match="pickles, which are not read"):
        read("old.lmdb")
    assert not Path("ran").exists()


def test_a_missing_extra_is_named(here, monkeypatch):
    write_deepmd("data", FRAMES)
    monkeypatch.setitem(sys.modules, "dpdata", None)
    with pytest.raises(MissingExtraError, match="pip install ase-db-backends dpdata"):
        read("data")


def as_cfg(frame, title, sign):
    x = frame.structure
    atoms = dft.rows(np.column_stack([range(4), [1, 0, 1, 0], x.positions, frame.forces]))
    return (
        f"BEGIN_CFG\n Size\n 4\n Supercell\n{dft.rows(x.cell)} AtomData: id type cartes_x cartes_y "
        f"cartes_z fx fy fz\n{atoms} Energy\n {frame.energy}\n {title}: xx yy zz yz xz xy\n"
        f"{dft.rows([-sign * frame.volume * frame.stress])}END_CFG\n"
    )


@pytest.mark.parametrize(("sign", "word"), [(1, "plus"), (-1, "minus")])
def test_the_sign_of_stress_in_mtp_files(here, sign, word):
    frames, types = emt_frames(14), dict(type_map=("Al", "Cu"))
    texts = [as_cfg(x, "Stress", sign) for x in frames]
    assert_are_the_frames(read("a.cfg", "".join(texts), **types), frames)
    with pytest.raises(DataError, match=r"structure 0.*data\.mtp_stress_sign"):
        read("a.cfg", texts[0], **types)
    mixed = texts[0] + as_cfg(frames[1], "PlusStress", 1) + as_cfg(frames[2], "Virial", 1)
    assert_are_the_frames(read("a.cfg", mixed, mtp_stress_sign=word, **types), frames[:3])
    assert read("a.cfg", CFG, **types)[0].stress[0] == 1


def dump(columns, first, second):
    """The atom with the id 1 and the type 2 comes second in the file."""
    text = DUMP.replace("element", columns)
    return text.replace(" Al ", f" {second} ").replace(" Cu ", f" {first} ")


@pytest.mark.parametrize(
    ("text", "given", "expected", "warning"),
    [
        (dump("mass element", "183.84 C", "95.95 C"), None, "W Mo", ""),
        (dump("mass element", "12.011 C", "12 C"), None, "C C", ""),
        (dump("element", "C", "C"), ("Mo", "W"), "W Mo", ""),
        (dump("mass", "1.0", "1.0"), ("Mo", "W"), "W Mo", ""),
        (dump("mass element", "2.014 H", "16 O"), None, "H O", ""),
        (dump("mass element", "183.84 Cu", "27 Al"), None, "Cu Al", "has the mass of W"),
        (dump("mass", "183.84", "95.95"), ("W", "Mo"), "Mo W", "has the mass of W"),
        (dump("element", "C", "C").replace("\n1 2 C", "\n1 1 C"), None, "C C", "read as carbon"),
    ],
    ids=range(8),
)
def test_the_elements_of_a_dump(here, text, given, expected, warning, caplog):
    (frame,) = read("a.dump", text, dump_elements=given)
    assert [SYMBOLS[z] for z in frame.structure.numbers] == expected.split()
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        (dump("element", "C", "C"), None, "LAMMPS's default"),
        (dump("mass", "1.0", "1.0"), None, "mass 1 fits no single element"),
        (dump("q", "0", "0"), None, "no elements or masses"),
        (DUMP, ("Mo", "W"), "type 2 is Cu in the file, but W"),
    ],
    ids=range(4),
)
def test_elements_of_a_dump_that_are_in_doubt(here, text, given, message):
    with pytest.raises(DataError, match=rf"{message}.*data\.dump_elements"):
        read("a.dump", text, dump_elements=given)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        *((x, []) for x in (extxyz2df, df2extxyz, grace_preprocess, grace_predict, gracemaker)),
        *((grace_uq, [x]) for x in ("build", "activeset", "predict", "select")),
    ],
)
def test_every_command_that_reads_data_has_the_flags(command, words, capsys):
    with pytest.raises(SystemExit):
        command.main([*words, "--help"])
    shown = capsys.readouterr().out
    assert all(x in shown for x in ("--dump-elements", "--length-units", "--mtp-stress-sign"))


def test_flags_before_a_file(here):
    Path("a.dump").write_text(dump("element", "C", "C"))
    assert extxyz2df.main(["--dump-elements", "Mo", "W", "--forces-units", "-eV/A", "a.dump"]) == 0
    row = pd.read_pickle("a.dump.pkl.gz").iloc[0]
    assert list(row["ase_atoms"].symbols) == ["W", "Mo"] and row["forces"][0, 0] == -0.25
