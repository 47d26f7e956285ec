"""How well the extrapolation grades agree, discriminate and run.

python benchmarks/uncertainty.py    # --threads 1 compares CPU times, for a busy machine
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from rich.console import Console
from rich.table import Table

from tensorpotential import Model, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.npz import encode_archive
from tensorpotential.potentials import get_preset, get_preset_settings
from tensorpotential.uq.cluster_model import ClusterOptions, build_cluster_model
from tensorpotential.uq.maxvol import build_active_set
from tensorpotential.uq.training_atoms import TrainingStructure

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT.parent / "shared" / "public-files" / "tutorial"
KINDS = ("active set", "clusters")
CONSOLE = Console(width=130)


def molybdenum(count: int, seed: int, volume: float = 1.0, cells: int = 3) -> list[Atoms]:
    """Rattled bcc cells, within 2% of the lattice constant that `volume` gives."""
    rng, structures = np.random.default_rng(seed), []
    for _ in range(count):
        atoms = bulk("Mo", "bcc", 3.16 * rng.uniform(0.98, 1.02), cubic=True) * cells
        atoms.rattle(rng.uniform(0.03, 0.12), rng=rng)
        atoms.set_cell(atoms.cell * volume ** (1 / 3), scale_atoms=True)
        structures.append(atoms)
    return structures


def build(
    model: Model, kind: str, structures: list[Atoms], path: Path, recipe: ClusterOptions
) -> Path:
    samples = [TrainingStructure(Structure.of(x), "") for x in structures]
    if kind == "active set":
        path.write_bytes(encode_archive(build_active_set(model, samples)))
    else:
        path.write_bytes(encode_archive(build_cluster_model(model, samples, recipe)[0]))
    return path


def grades(model: Model | Path, path: Path, structures: list[Atoms]) -> np.ndarray:
    calc = TPCalculator(model)
    calc.load_uq_artifacts(path)
    return np.concatenate([calc.get_property("gamma", atoms) for atoms in structures])


def rounded(grade: float) -> str:
    return f"{grade:,.0f}" if grade >= 10 else f"{grade:.2f}"


def agreement() -> Table:
    table = Table("Grades", "Atoms", "Largest difference", title="Against upstream GRACE")
    folder, case = ROOT / "tests" / "grades" / "2layer_latest", ROOT / "tests/cases/2layer_latest"
    pool = ase.io.read(folder / "pool.extxyz.gz", ":")
    found = grades(case, folder / "gmm_artifacts.npz", pool)
    rows = {"its cluster model": found - np.load(folder / "expected.npz")["gamma"].ravel()}
    if TUTORIAL.exists():
        fs, text = TUTORIAL / "alli_fs", (TUTORIAL / "README.md").read_text()
        atoms = ase.io.read(fs / "expected.extxyz")
        found = grades(fs / "saved_model.yaml", fs / "saved_model.asi", [atoms])
        wanted = np.array(text.split("```text")[1].split("```")[0].split(), float)
        rows["the tutorial's active set, given to six decimals"] = found - wanted
    for name, errors in rows.items():
        table.add_row(name, str(len(errors)), f"{np.abs(errors).max():.0e}")
    return table


def discrimination(scratch: Path) -> Table:
    sets = {
        "Training": molybdenum(100, 0),
        "Like them": molybdenum(20, 1),
        "Volume −30%": molybdenum(20, 2, 0.7),
        "Lengths −30%": molybdenum(20, 3, 0.7**3),
    }
    title = "Grades of examples/mo_fs on 100 rattled cells: median (1st to 99th percentile)"
    table, model = Table("Grade", *sets, title=title), load_model(ROOT / "examples" / "mo_fs")
    for kind in KINDS:
        path = build(model, kind, sets["Training"], scratch / "data", ClusterOptions())
        found = (np.percentile(grades(model, path, x), [50, 1, 99]) for x in sets.values())
        table.add_row(kind, *("{} ({} to {})".format(*map(rounded, x)) for x in found))
    return table


def cost(scratch: Path, threads: int | None) -> Table:
    columns = "File without grades", "With, not asked", "Asked"
    title = "Forces of 1,024 atoms from a runtime file, in µs per atom; the best of 15"
    table = Table("Model", "Grade", *columns, title=title)
    clock = time.process_time if threads == 1 else time.perf_counter
    (atoms,) = molybdenum(1, 0, cells=8)

    def microseconds(calc: TPCalculator, asks: bool) -> float:
        started = clock()
        calc.calculate(atoms)
        if asks:
            calc.results["gamma"]
        return (clock() - started) / len(atoms) * 1e6

    for preset, size, kind in [
        ("FS", "medium", "active set"),
        ("FS", "medium", "clusters"),
        ("GRACE_2LAYER_latest", "small", "clusters"),
    ]:
        instructions = get_preset(preset)({"Mo": 0}, **get_preset_settings(preset)[size])
        model = Model(instructions, dtype="float64" if preset == "FS" else "float32")
        recipe = ClusterOptions(n_clusters=[8], min_atoms_per_cluster=1)
        path = build(model, kind, molybdenum(30, 0), scratch / "data", recipe)
        calcs = []
        for data in (None, path):
            save_runtime_file(model, scratch / "model.grace", grades=data)
            calcs.append(TPCalculator(scratch / "model.grace", backend="native", threads=threads))
        runs = [(calcs[0], False), (calcs[1], False), (calcs[1], True)]
        times = np.min([[microseconds(*run) for run in runs] for _ in range(15)], axis=0)
        table.add_row(f"{preset}, {size}", kind, *(f"{x:.1f}" for x in times))
    return table


def compare_grades(threads: int | None = None) -> None:
    logging.getLogger("tensorpotential").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        CONSOLE.print(agreement())
        CONSOLE.print(discrimination(Path(folder)))
        CONSOLE.print(cost(Path(folder), threads))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    compare_grades(parser.parse_args().threads)
