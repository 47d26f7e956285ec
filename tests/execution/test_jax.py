"""The pure functions. What `backend="jax"` shares with TensorFlow is in test_chunks.py."""

import numpy as np
import pytest
from ase import Atoms
from scipy.spatial.transform import Rotation
from support import (
    assert_close,
    calculator,
    model,
    random_crystal,
    results,
)

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError, StructureError
from tensorpotential.execution.chunked import chunks

pytestmark = pytest.mark.framework
jax = pytest.importorskip("jax")  # test_contract.py fails without it

from tensorpotential.execution.jax.arrays import enable_x64  # noqa: E402
from tensorpotential.jax import Potential  # noqa: E402

VOIGT = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


@pytest.fixture(autouse=True)
def x64():
    with enable_x64(True):
        yield


def crystal(case, seed=0, **options):
    return random_crystal(np.random.default_rng(seed), model(case).elements, **options)


def test_jit_vmap_and_grad_give_the_calculators_results(monkeypatch):
    monkeypatch.setattr(chunks, "_SLOTS_FOR_CHEAP_MODELS", 700)  # several chunks, the last not full
    monkeypatch.setattr(chunks, "_SLOTS_ON_CPU", 700)
    potential = Potential(model("legacy_list"))  # two layers
    batch = [crystal("legacy_list", k, cells=(7, 1, 1), pbc=[True, True, k == 0]) for k in range(2)]
    batch[1].positions[0] += 5 * batch[1].cell[0]
    found = [potential.neighbors(atoms, width=200) for atoms in batch]
    for atoms in batch:
        atoms.rattle(0.02)

    def both(positions, cell, neighbors):
        arguments = potential.weights, positions, cell, neighbors
        return jax.value_and_grad(potential.energy, (1, 2))(*arguments), potential.evaluate(
            *arguments
        )

    stacked = [np.array([a.positions for a in batch]), np.array([a.cell[:] for a in batch])]
    (energy, slopes), own = jax.jit(jax.vmap(both))(
        *stacked, jax.tree.map(lambda *x: np.stack(x), *found)
    )
    for k, atoms in enumerate(batch):
        expected = results(calculator("legacy_list", exact=True), atoms)
        by_strain = atoms.positions.T @ slopes[0][k] + atoms.cell[:].T @ slopes[1][k]
        assert_close(energy[k], expected["energy"], 1e-9)
        assert_close(-slopes[0][k], expected["forces"], 1e-9)
        assert_close(by_strain, -own["virial"][k], 1e-9)
        assert_close(own["stress"][k][VOIGT], expected["stress"], 1e-9)
        for name in ("energy", "energies", "forces"):
            assert_close(own[name][k], expected[name], 1e-9, name)


def test_the_gradient_of_a_force_loss_by_the_weights():
    potential, atoms = Potential(model("linear")), crystal("linear")
    arguments = atoms.positions, atoms.cell[:], potential.neighbors(atoms)

    def loss(weights):
        return (potential.evaluate(weights, *arguments)["forces"] ** 2).sum()

    slopes = jax.jit(jax.grad(loss))(potential.weights)
    rng = np.random.default_rng(0)
    step = {name: 1e-6 * rng.normal(size=x.shape) for name, x in potential.weights.items()}
    moved = (
        potential.to_model(
            {k: np.asarray(x) + sign * step[k] for k, x in potential.weights.items()}
        )
        for sign in (1, -1)
    )
    up, down = ((TPCalculator(m, exact=True).get_forces(atoms) ** 2).sum() for m in moved)
    change = sum(np.vdot(slopes[name], step[name]) for name in step)
    assert abs(change) > 1e-7 and change == pytest.approx((up - down) / 2, rel=1e-6)


def test_neighbors_that_may_lack_a_pair_give_nan():
    potential = Potential(model("linear"))
    first = potential.elements[0]
    pair = Atoms([first] * 2, [[0, 0, 0], [potential.cutoff + 0.31, 0, 0]])
    neighbors = potential.neighbors(pair, skin=0.3)
    both = jax.jit(jax.value_and_grad(potential.energy, 1))
    for move, is_current in [(0.0, True), (0.29, True), (0.4, False)]:
        positions = pair.positions + 100 - [[0, 0, 0], [move, 0, 0]]
        energy, slopes = both(potential.weights, positions, pair.cell[:], neighbors)
        assert np.isfinite(energy) == np.isfinite(slopes).any() == is_current

    atoms = crystal("linear")
    neighbors, turn = potential.neighbors(atoms), Rotation.random(random_state=0).as_matrix()
    for strain, is_current in [(turn, True), (0.99 * np.eye(3), True), (0.9 * turn, False)]:
        found = potential.is_current(atoms.positions @ strain, atoms.cell[:] @ strain, neighbors)
        assert found == is_current


def test_mistakes():
    potential, atoms = Potential(model("linear")), crystal("linear")
    arguments = atoms.positions, atoms.cell[:], potential.neighbors(atoms)
    name = next(iter(potential.weights))
    with pytest.raises(OptionError, match="not a trainable weight"):
        potential.energy({name + "x": 0}, *arguments)
    with pytest.raises(OptionError, match="has the shape"):
        potential.energy({name: np.zeros(1)}, *arguments)
    with pytest.raises(StructureError, match=r"use jax\.vmap"):
        potential.energy({}, atoms.positions[None], *arguments[1:])
    with pytest.raises(OptionError, match=r"needs \d+ or more"):
        potential.neighbors(atoms, width=2)
    with pytest.raises(StructureError, match="atom 0 is Og"):
        potential.neighbors(Atoms("Og"))
    with enable_x64(False), pytest.raises(OptionError, match="jax_enable_x64"):
        potential.energy({}, *arguments)
