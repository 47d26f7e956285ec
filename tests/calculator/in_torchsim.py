"""test_torchsim.py runs these in an environment that has TorchSim."""

import numpy as np
import pytest
import torch
import torch_sim as ts
from ase import Atoms
from ase.build import bulk
from support import MO_FS, assert_close, calculator, model, random_crystal
from torch_sim.models.interface import validate_model_outputs

from tensorpotential import Model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import StructureError
from tensorpotential.potentials import get_preset
from tensorpotential.torchsim import GraceModel

CPU = torch.device("cpu")
pytestmark = pytest.mark.parametrize("backend", ["native", "torch"])


def crystals():
    batch = [bulk("Mo", a=3.1, cubic=True) * (2, 1, 1), bulk("Mo", a=3.25) * 2]
    for seed, atoms in enumerate(batch):
        atoms.rattle(0.05, seed=seed)
    return batch


def test_torchsims_own_checks(backend):
    instructions = get_preset("LINEAR")({"Fe": 0, "Mg": 1, "Si": 2, "C": 3, "H": 4}, lmax=2)
    validate_model_outputs(
        GraceModel(Model(instructions), device=CPU, backend=backend), CPU, torch.float64
    )


@pytest.mark.parametrize("pbc", [True, [True, False, True], False])
def test_a_batch_gives_the_calculators_results(backend, pbc):
    rng, calc = np.random.default_rng(0), calculator("legacy_list")
    batch = [
        random_crystal(rng, calc.element_map, cells, pbc=pbc) for cells in [(3, 2, 1), (1, 1, 1)]
    ]
    grace = GraceModel(model("legacy_list"), device=CPU, backend=backend)
    found = grace(ts.io.atoms_to_state(batch, CPU, torch.float64))
    assert_close(found["energy"].numpy(), list(map(calc.get_potential_energy, batch)), 1e-6)
    assert_close(found["forces"].numpy(), np.concatenate(list(map(calc.get_forces, batch))), 1e-6)
    for stress, atoms in zip(found["stress"].numpy(), batch, strict=True):
        atoms.calc = calc
        assert_close(stress, atoms.get_stress(voigt=False), 1e-6)
    with pytest.raises(StructureError, match="structure 1: atom 0 is U"):
        grace(
            ts.io.atoms_to_state(
                [batch[0], Atoms("U", cell=[3, 3, 3], pbc=pbc)], CPU, torch.float64
            )
        )


def test_cells_relax_together(backend):
    relaxed = ts.optimize(
        crystals(),
        GraceModel(MO_FS, device=CPU, backend=backend),
        optimizer=ts.Optimizer.fire,
        convergence_fn=ts.generate_force_convergence_fn(5e-3, include_cell_forces=True),
        cell_filter=ts.CellFilter.frechet,
        max_steps=500,
    ).to_atoms()
    calc = TPCalculator(MO_FS)
    assert max(np.abs(calc.get_forces(atoms)).max() for atoms in relaxed) < 6e-3
    first, second = (atoms.get_volume() / len(atoms) for atoms in relaxed)
    assert first == pytest.approx(second, rel=2e-3) and first == pytest.approx(15.9, rel=0.02)


def test_md_conserves_energy(backend):
    grace, batch = GraceModel(MO_FS, device=CPU, backend=backend), crystals()
    state = ts.nve_init(
        ts.io.atoms_to_state(batch, CPU, torch.float64), grace, kT=torch.tensor(0.1)
    )

    def total(state):
        moving = ts.calc_kinetic_energy(
            masses=state.masses, momenta=state.momenta, system_idx=state.system_idx
        )
        return (state.energy + moving).numpy()

    before, potential = total(state), state.energy.numpy().copy()
    for _ in range(30):
        state = ts.nve_step(state, grace, dt=torch.tensor(0.05))  # half a femtosecond
    assert (
        np.abs(total(state) - before).max() < 0.01 * np.abs(state.energy.numpy() - potential).max()
    )
