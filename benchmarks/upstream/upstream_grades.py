"""Makes tests/grades with upstream GRACE: two cluster models, their grades, and a selection.

Run it with upstream GRACE's Python:  upstream_grades.py SCRATCH_FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
from ase import Atoms

TESTS = Path(__file__).resolve().parents[2] / "tests"
# The case; the shares of its elements in the training set and among the candidates; the flags.
BUILDS = [
    ("2layer_latest", dict(Al=0.6, Li=0.35, O=0.05), None, "--rp-dim 8 --n-clusters 1 2 4 8"),
    (
        "fs",
        dict(Mo=0.7, Nb=0.3),
        dict(Mo=0.6, Nb=0.38, Ta=0.02),
        "--rp-dim 12 --n-clusters 2 --threshold-percentile 95",
    ),
]
KEYS = ("gamma", "atomic_sigma", "gmm_cluster", "features", "dsigma_dr", "virial_sigma")


def crystal(rng, shares, spacing):
    basis = spacing * (np.eye(3) + rng.uniform(-0.04, 0.04, (3, 3)))
    sites = np.array(list(np.ndindex(2, 2, 2))) + rng.uniform(-0.08, 0.08, (8, 3))
    symbols = rng.choice(list(shares), 8, p=list(shares.values()))
    return Atoms(list(symbols), sites @ basis, cell=2 * basis, pbc=True)


def stored(structures, text, table):
    """With the digits that the text has."""
    ase.io.write(text, structures)
    structures = ase.io.read(text, ":")
    forces = [np.zeros((8, 3))] * len(structures)
    columns = dict(ase_atoms=structures, energy=0.0, energy_corrected=0.0, forces=forces)
    pd.DataFrame(columns).to_pickle(table)
    return structures


def grace_uq(folder, line):
    command = [Path(sys.executable).with_name("grace_uq"), *line.split()]
    subprocess.run(command, cwd=folder, check=True)


def grades(folder, artifact, structures):
    from tensorpotential.uq.factories import get_gmm_uq_calculator

    calc = get_gmm_uq_calculator(
        str(folder / "model.yaml"), str(folder / "checkpoint"), str(artifact)
    )
    found = {key: [] for key in KEYS}
    for atoms in structures:
        calc.get_potential_energy(atoms.copy())
        for key in KEYS:
            found[key].append(calc.results[key])
    return found


def older(arrays, schema):
    """The same numbers, read by the formula of an earlier schema."""
    arrays = {k: x for k, x in arrays.items() if not any(s in k for s in ("normalize", "density"))}
    size = arrays["uq_rp_matrix"].shape[1]
    for key, x in arrays.items():
        if key.startswith(("centroids", "inv_cov", "scatter")):
            arrays[key] = x[:, :size] if x.ndim == 2 else x[:, :size, :size]
    transform = {"uq_feature_transform": "asinh"} if schema == 4 else {}
    return {**arrays, "__schema_version__": schema, **transform}


def main(scratch):
    rng = np.random.default_rng(0)
    for case, shares, other_shares, flags in BUILDS:
        folder, out = scratch / case, TESTS / "grades" / case
        shutil.copytree(TESTS / "cases" / case, folder, dirs_exist_ok=True)
        out.mkdir(parents=True, exist_ok=True)
        train = [crystal(rng, shares, rng.choice([2.7, 3.0, 3.4])) for _ in range(100)]
        stored(train, out / "train.extxyz.gz", folder / "training_set.pkl.gz")
        pool = [crystal(rng, other_shares or shares, rng.uniform(2.3, 3.7)) for _ in range(30)]
        pool = stored(pool, out / "pool.extxyz.gz", folder / "pool.pkl.gz")
        artifact = folder / "gmm_artifacts.npz"
        if not artifact.exists():
            grace_uq(folder, f"build --checkpoint checkpoint --n-workers 1 --no-export {flags}")
        shutil.copyfile(artifact, out / artifact.name)
        expected = grades(folder, artifact, pool)
        for schema in (3, 4) if case == "fs" else ():
            path = out / f"schema{schema}.npz"
            kept = {k: x for k, x in np.load(artifact).items() if "hist" not in k}
            np.savez_compressed(path, **older(kept, schema))
            expected |= {f"{schema}/{k}": x for k, x in grades(folder, path, pool[:2]).items()}
        if case != "fs":
            model = "--model model.yaml --checkpoint checkpoint --artifact gmm_artifacts.npz"
            if not (folder / "selected.pkl.gz").exists():
                grace_uq(folder, f"select {model} --dataset pool.pkl.gz")
            selected = pd.read_pickle(folder / "selected.pkl.gz")
            expected |= {"selected": selected.index, "gamma_at_pick": selected.gamma_at_pick}
        np.savez_compressed(out / "expected.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
