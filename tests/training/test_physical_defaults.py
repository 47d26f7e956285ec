"""A fit gives free atoms their true energy, and a model that is physical far from its data."""

import shutil

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from support import model
from support.fits import (
    SEED,
    Killed,
    gracemaker,
    kill,
    labelled_cells,
    on_call,
    outcome,
    quick,  # noqa: F401
    set_up_fit,
    uninterrupted,
)

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.structure import Structure
from tensorpotential.instructions.fit_record import FitRecord
from tensorpotential.instructions.instruction import instruction_tuple
from tensorpotential.model import Model
from tensorpotential.potentials import presets
from tensorpotential.training.initial.fading import fading_model
from tensorpotential.training.optimizers.adam import Adam
from tensorpotential.training.stability.penalty import BoundsLoss
from tensorpotential.training.stability.probes import Parent, dimer
from tensorpotential.validation.ground_states import primitive_cell

pytestmark = [pytest.mark.usefixtures("quick"), pytest.mark.filterwarnings("ignore:atoms .* apart")]


def labelled(atoms, energy=None):
    energy = EMT().get_potential_energy(atoms) if energy is None else energy
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=EMT().get_forces(atoms))
    return atoms


def copper(count=8):
    cells, rng = [], np.random.default_rng(0)
    for k in range(count):
        cells.append(bulk("Cu", a=rng.uniform(3.5, 3.7), cubic=True))
        cells[-1].rattle(0.1 * k / count, seed=k)
    return list(map(labelled, cells))


def free_atoms_after(here, cells, given="auto", data=None, code=0, **potential):
    loss = {"energy": {"weight": 5}, "forces": {"weight": 1}}
    potential |= {"free_atom_energies": given, "shift": None}
    data = {"test_size": None} | (data or {})
    fit = {"maxiter": 1, "loss": loss, "opt_params": {"learning_rate": 0.002}}
    set_up_fit(here, cells, data=data, potential=potential, fit=fit)
    gracemaker(code=code)
    if code:
        return None
    fitted, calc = load_model(SEED), TPCalculator(SEED)
    sources = fitted.record.free_atoms
    return {
        x: (pytest.approx(calc.get_potential_energy(Atoms(x)), abs=1e-5), sources[x])
        for x in sources
    }


def test_a_free_atom_comes_from_the_data_the_user_or_an_estimate(here, capsys):
    cells = [*copper(), *labelled_cells(4, sizes=[1])]
    lowest = min(x.get_potential_energy() / 4 for x in cells if "Al" not in x.symbols)
    atom = labelled(Atoms("Al", cell=[9, 9, 9], pbc=True), 3.1)
    assert free_atoms_after(here, [*cells, atom]) == {
        "Al": (3.1, "data"),
        "Cu": (lowest + 3.5, "estimate"),
    }
    assert (
        "no isolated atom of Cu, so the free atom's energy is an estimate"
        in capsys.readouterr().err
    )
    found = free_atoms_after(here, [*cells, atom], {"Al": 3.5, "Cu": 4})
    assert found == {"Al": (3.5, "given"), "Cu": (4, "given")}
    assert "which other labels of it contradict" in capsys.readouterr().err


def test_a_crystal_of_one_atom_is_no_free_atom(here):
    found = free_atoms_after(here, [*copper(), labelled(bulk("Cu", a=4.5))])
    assert found["Cu"][1] == "estimate"


def test_free_atoms_and_reference_energies(here):
    for reference, given, expected in [
        ({"Cu": 3.4}, "auto", (0, "given")),  # they are the free atoms
        ({"Cu": 1.0}, {"Cu": 3.4}, (2.4, "given")),
    ]:
        found = free_atoms_after(here, copper(), given, {"reference_energy": reference})
        assert found == {"Cu": expected}
    found = free_atoms_after(here, copper(), "auto", {"reference_energy": {"Cu": 0.2}})
    assert found["Cu"][1] == "estimate"  # they are only a convenient zero


def test_free_atoms_below_the_data_are_refused(here, capsys):
    free_atoms_after(here, copper(), {"Cu": -3.5}, code=1)
    assert "no structure of the data is bound" in capsys.readouterr().err


@pytest.mark.slow
def test_a_trainable_shift_does_not_move_the_free_atom(here):
    kwargs = dict(lmax=1, n_rad_max=2, prod_func_n_max=2, n_mlp_dens=2, embedding_size=2)
    found = free_atoms_after(
        here, copper(), {"Cu": 3.5}, preset="GRACE_1LAYER_latest", kwargs=kwargs
    )
    assert found == {"Cu": (3.5, "given")}


def test_a_real_metal_keeps_the_bounds_of_all_probes():
    crystal, rng = primitive_cell(Structure.of(copper()[1])), np.random.default_rng(0)
    unit = bulk("Cu", a=3.59)
    assert len(crystal.numbers) == 1
    parent = Parent(Structure.of(unit), 3.51, 0, 2.54, 12, 5.0)
    kinds = parent.compressed, parent.expanded, parent.distorted, parent.fragment, parent.droplet
    probes = [kind(rng) for kind in kinds for _ in range(8)]
    for probe in [*probes, *(dimer(rng, ("Cu", "Cu"), 2.2, 4.5) for _ in range(8))]:
        x = probe.structure

        def energy(stretch, x=x):
            atoms = Atoms(x.numbers, x.positions * stretch, cell=x.cell * stretch, pbc=x.pbc)
            return EMT().get_potential_energy(atoms) / len(atoms) - 3.51

        slope = (energy(1 + 1e-5) - energy(1 - 1e-5)) / 2e-5
        assert probe.energy[0] - 0.02 <= energy(1) <= probe.energy[1] + 0.02
        assert probe.slope[0] - 0.1 <= slope <= probe.slope[1] + 0.1


def test_a_droplet_of_a_real_metal_slides_downhill_and_keeps_its_bound():
    parent = Parent(Structure.of(bulk("Cu", a=3.59)), 3.51, 0, 2.54, 12, 5.0)
    rng = np.random.default_rng(0)
    probe = parent.droplet(rng)
    atoms = Atoms(probe.structure.numbers, probe.structure.positions, calculator=EMT())
    energies = []
    for _ in range(50):
        energies.append(atoms.get_potential_energy() / len(atoms) - 3.51)
        atoms.positions += parent.downhill(rng, atoms.get_forces())
    assert probe.energy[0] < energies[-1] < min(energies[0] - 0.1, probe.energy[0] + 0.5)


def test_only_an_open_crystal_is_kept_below_the_dense_metals():
    rng = np.random.default_rng(0)
    assert Parent(Structure.of(bulk("Cu")), 3.5, 0, 2.55, 12, 5.0).close_packed(rng) is None
    silicon = Parent(Structure.of(bulk("Si")), 4.6, 0, 2.35, 4, 5.0)
    probes = [silicon.close_packed(rng) for _ in range(50)]
    volumes = [abs(np.linalg.det(x.structure.cell)) for x in probes]
    assert min(volumes) < 12 and max(volumes) > 18  # DFT has the metals near 15 Å³ per atom
    assert all(-4.6 < x.energy[0] < -4.5 for x in probes)


def test_the_penalty_pushes_only_against_a_broken_bound():
    free = [-np.inf, np.inf]
    labels = {
        "free_energy": np.zeros(5),
        "deepest": np.full(5, -np.inf),
        "atoms": np.ones(5, int),
        "scale": np.ones(5),
        "cells": np.array([0, 0, 0, 26, 0]),
        "is_perfect": np.array([0, 0, 0, 0, 1], bool),
        "energy": np.array([[-2, 0], [-2, 0], free, [3, np.inf], free]),
        "slope": np.array([free, free, [-np.inf, -1], free, free]),
    }
    outputs = np.array([-1, -3, 0, -24, -1.0]), np.ones((9, 3)), np.ones((5, 6))
    by_energy, by_forces, by_strain = BoundsLoss().slopes(labels, outputs)
    assert np.sign(by_energy).tolist() == [0, -1, 0, -1, 1] and not by_forces.any()
    assert by_energy[4] == pytest.approx(-26 * by_energy[3])  # a common shift changes nothing
    assert np.argwhere(by_strain > 0).tolist() == [[2, 0], [2, 1], [2, 2]]
    labels["deepest"][0] = -0.5
    assert BoundsLoss().slopes(labels, outputs)[0][0] < 0


@pytest.mark.slow
def test_the_automatic_settings_leave_no_hole(here):
    ase.io.write("copper.xyz", copper(24))
    small = [f"--set=potential.kwargs.{x}" for x in ("lmax=2", "n_rad_max=8", "max_order=3")]

    def falls(*flags):
        gracemaker(
            "--data",
            "copper.xyz",
            "--set=fit.maxiter=150",
            "--set=fit.minutes=null",
            *small,
            *flags,
        )
        calc = TPCalculator(SEED)
        cells = (bulk("Cu", a=3.59 * x / 50) for x in range(30, 111))
        energies = np.array([calc.get_potential_energy(x) for x in cells])
        assert energies[-1] - energies[20] == pytest.approx(3.5, abs=0.03)
        steps = np.diff(energies)
        return steps[:19].clip(0).sum() - steps[21:].clip(None, 0).sum()

    assert falls() < 0.03
    assert falls("--set=fit.stability_weight=0") > 0.1  # so it is the penalty that does it


def test_soap_and_the_penalty_restart_with_the_same_bits(here, monkeypatch):
    params = {"soap": True, "learning_rate": 0.05, "weight_decay": 0.01, "decay_all": True}
    fit = {"opt_params": params, "stability_weight": 0.1, "maxiter": 5, "checkpoint_freq_steps": 1}
    set_up_fit(here, potential={"free_atom_energies": "auto", "shift": None}, fit=fit)
    expected = uninterrupted()
    on_call(monkeypatch, Adam, "update", [8], kill)
    with pytest.raises(Killed):
        gracemaker()
    gracemaker("-rl")
    assert outcome() == expected


@pytest.mark.slow
def test_soap_converges_sooner_than_adam(here):
    set_up_fit(here, fit={"maxiter": 60})
    losses = []
    for soap in ("false", "true"):
        gracemaker("--set", f"fit.opt_params.soap={soap}")
        losses.append(outcome()[2][59]["total_loss/train"])
        shutil.rmtree(SEED)
    assert losses[1] < 0.7 * losses[0]


def normed_models():
    common = dict(element_map={"Cu": 0}, rcut=5.0, avg_n_neigh=40, embedding_size=4, n_mlp_dens=4)
    sizes = dict(lmax=[2, 1], n_rad_max=[4, 4], prod_func_n_max=[4, 4], indicator_lmax=1)
    yield presets.GRACE_2LAYER_latest(**common, **sizes)
    yield presets.GRACE_1LAYER_v1_24(**common, lmax=1, n_rad_max=4, norm_out="layer")
    yield model("published_3l").instructions


@pytest.mark.slow
@pytest.mark.parametrize("number", range(3))
def test_forces_fade_at_the_cutoff_of_a_model_with_norms(number):
    instructions = instruction_tuple(list(normed_models())[number])

    def largest_force(start):
        rng, specs = np.random.default_rng(1), start.lowered.weights
        idle = [k for k, x in start.weights.items() if specs[k].trainable and abs(x).max() < 1e-6]
        trained = start.with_weights({k: rng.normal(size=specs[k].shape) for k in idle})
        calc, symbol = TPCalculator(trained, precision="float64", exact=True), start.elements[0]
        lengths = start.lowered.program.cutoffs[0, 0] - np.geomspace(1e-4, 0.1, 30)
        pairs = (Atoms([symbol] * 2, [[0, 0, 0], [0, 0, r]]) for r in lengths)
        return max(abs(calc.get_forces(x)).max() for x in pairs)

    plain = largest_force(Model(instructions, dtype="float32"))
    assert largest_force(fading_model(instructions, FitRecord(), "float32", 0)) < min(
        plain / 30, 0.1
    )


@pytest.mark.slow
def test_a_fit_of_a_preset_with_a_norm_fades_and_restarts(here, capsys):
    kwargs = dict(lmax=1, n_rad_max=3, n_mlp_dens=2, embedding_size=2, norm_out="layer")
    set_up_fit(here, potential={"preset": "GRACE_1LAYER_v1_24", "kwargs": kwargs})
    gracemaker()
    pair = Atoms("Cu2", [[0, 0, 0], [0, 0, 4.15]])
    assert abs(TPCalculator(SEED).get_forces(pair)).max() < 0.01
    gracemaker("-rl", "--set=fit.maxiter=5")
    assert " W - " not in capsys.readouterr().err
