"""The PyTorch module, against the calculator."""

import copy
import io
import pickle

import numpy as np
import pytest
from ase import Atoms
from support import assert_close, calculator, model, random_crystal, results, run_python

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError, StructureError
from tensorpotential.execution.chunked import chunks

pytestmark = pytest.mark.framework
torch = pytest.importorskip("torch")  # test_contract.py fails without it

from tensorpotential.torch import Potential, to_tensors  # noqa: E402

VOIGT = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


def mixed_batch(case):
    """A crystal with an atom far outside its cell, a slab, a cluster, and an isolated atom."""
    rng, elements = np.random.default_rng(0), model(case).elements
    batch = [random_crystal(rng, elements, (3, 2, 1), pbc=x) for x in (True, [1, 0, 1], False)]
    batch[0].positions[0] -= 7 * batch[0].cell[1]
    batch[2].cell = None
    return [*batch, Atoms(elements[-1])]


def assert_matches(found, calc, batch, tolerance):
    found = {name: x.detach().numpy() for name, x in found.items()}
    ends = np.cumsum([len(atoms) for atoms in batch])
    for k, atoms in enumerate(batch):
        expected, own = results(calc, atoms), slice(ends[k] - len(atoms), ends[k])
        assert_close(found["energy"][k], expected["energy"], tolerance)
        assert_close(found["energies"][own], expected["energies"], tolerance)
        assert_close(found["forces"][own], expected["forces"], tolerance)
        assert_close(found["stress"][k][VOIGT], expected.get("stress", np.zeros(6)), tolerance)


@pytest.mark.parametrize("case", ["3layer", "fs_shifted", "lora", "pair_cutoffs_zbl", "rare_norms"])
def test_a_batch_gives_the_calculators_results(case, monkeypatch):
    monkeypatch.setattr(chunks, "_SLOTS_FOR_CHEAP_MODELS", 700)
    monkeypatch.setattr(chunks, "_SLOTS_ON_CPU", 700)
    batch, module = mixed_batch(case), Potential(model(case)).double()
    with torch.no_grad():
        found = module(**to_tensors(batch))
    assert_matches(found, calculator(case, exact=True, precision="float64"), batch, 1e-9)


def test_autograd_gives_the_forces_and_the_virial_in_any_order_of_atoms():
    module, inputs = Potential(model("legacy_list")), to_tensors(mixed_batch("legacy_list"))
    expected = module(**inputs)
    order = torch.randperm(len(inputs["batch"]), generator=torch.Generator().manual_seed(0))
    numbers, positions, batch = (inputs[key][order] for key in ("numbers", "positions", "batch"))
    strain = torch.eye(3, dtype=torch.float64).repeat(4, 1, 1).requires_grad_()
    strained = (positions.requires_grad_()[:, None] @ strain[batch])[:, 0]
    found = module(numbers, strained, inputs["cell"] @ strain, inputs["pbc"], batch, forces=False)
    found["energy"].sum().backward()
    assert found.keys() == {"energy", "energies"}
    assert_close(-positions.grad.numpy(), expected["forces"][order].detach().numpy(), 1e-9)
    assert_close(-strain.grad.numpy(), expected["virial"].detach().numpy(), 1e-9)


@pytest.mark.parametrize("case", ["float32", "lora"])
def test_it_can_be_fitted_to_forces(case):
    batch, module = mixed_batch(case), Potential(model(case))
    with torch.inference_mode():  # as in a test before the first epoch
        module(**to_tensors(batch))
    optimizer, losses = torch.optim.Adam(module.parameters(), 1e-4), []
    for _ in range(3):
        optimizer.zero_grad()
        found = module(**to_tensors(batch))
        loss = sum(found[key].square().mean() for key in ("energy", "forces", "stress"))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[0] > losses[1] > losses[2]
    fitted = module.to_model()
    for name, spec in fitted.lowered.weights.items():
        assert spec.trainable or np.array_equal(fitted.weights[name], model(case).weights[name])
    assert_matches(module(**to_tensors(batch)), TPCalculator(fitted), batch, 2e-4)


def test_it_can_be_copied_and_saved():
    module, inputs = Potential(model("linear")), to_tensors(mixed_batch("linear")[0])
    before = module(**inputs)["energy"].item()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter *= 1.1
    torch.save(module.state_dict(), stored := io.BytesIO())
    loaded = Potential(model("linear"))
    loaded.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    for other in (loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert other(**inputs)["energy"].item() == module(**inputs)["energy"].item() != before


def test_a_scripts_lower_precision_reaches_no_product():
    case, threads = "float32", torch.get_num_threads()
    batch = mixed_batch(case)[:1]
    with torch.autocast("cpu"), torch.no_grad():
        assert_matches(Potential(model(case))(**to_tensors(batch)), calculator(case), batch, 2e-4)
        found = TPCalculator(model(case), backend="torch").get_forces(batch[0])
    assert_close(found, calculator(case).get_forces(batch[0]), 2e-4)
    assert torch.get_num_threads() == threads


def test_mistakes():
    module, batch = Potential(model("linear")), mixed_batch("linear")
    inputs = to_tensors(batch)
    with pytest.raises(StructureError, match="structure 4: atom 0 is Og"):
        module(**to_tensors([*batch, Atoms("Og")]))
    with pytest.raises(StructureError, match=r"structure 0: atom 0 .* NaN"):
        module(**inputs | {"positions": inputs["positions"] * np.nan})
    with pytest.raises(StructureError, match="cell and pbc have the shapes"):
        module(**inputs | {"cell": inputs["cell"][:2]})
    with pytest.raises(StructureError, match="numbers, positions and batch"):
        module(**inputs | {"positions": inputs["positions"][1:]})
    with pytest.raises(OptionError, match="float16"):
        module.half()(**inputs)


@pytest.mark.parametrize("order", [("tensorflow", "torch"), ("torch", "tensorflow")])
def test_it_runs_beside_tensorflow_and_jax(order):
    script = f"""
import {", ".join(order)}
from ase import Atoms
from tensorpotential import Model
from tensorpotential.calculator import TPCalculator
from tensorpotential.potentials import get_preset
model = Model(get_preset("LINEAR")({{"H": 0}}, lmax=1, max_order=1))
for backend in {[*order, "jax", "native"]}:
    print(TPCalculator(model, backend=backend).get_forces(Atoms("H2", [[0] * 3, [1] * 3]))[0, 0])
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
    forces = [float(word) for word in done.stdout.split()]
    assert forces[0] and forces == pytest.approx([forces[0]] * 4, rel=1e-5)
