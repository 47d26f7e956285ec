"""The generated kernels and the launcher, on the stand-in for NVIDIA's driver."""

import gc
from functools import cache

import numpy as np
import pytest
from ase import Atoms
from support import (
    CASE_NAMES,
    CASES,
    ROOT,
    assert_close,
    bound,
    model,
    random_crystal,
    structures,
)
from support.cuda import AS_IF_WIDE, TINY_TWO_LAYERS, counter

from tensorpotential.errors import StructureError
from tensorpotential.execution.cuda.executor import CudaExecutor, CudaOptions
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.structure import Structure, species_of
from tensorpotential.export.runtime_file import runtime_content
from tensorpotential.model.formats.runtime_file import read_runtime_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stand_in")]


def on_gpu(content, precision="float64", tuning=None, threads=1):
    return CudaExecutor(content, precision, threads, CudaOptions(tuning=tuning))


def compute(executor, elements, atoms, detail=Detail.GRADIENT):
    return executor.compute(Structure.of(atoms), species_of(atoms.numbers, elements), detail)


def assert_reproduces(executor, case, elements, tolerance):
    expected = np.load(CASES / case / "expected.npz")
    for name, atoms in structures(case).items():
        found, count = compute(executor, elements, atoms), len(atoms)
        assert executor.used_gpu, name
        assert_close(found.energies, expected[f"{name}/energies"], tolerance, name)
        assert_close(found.gradient.forces, expected[f"{name}/forces"], tolerance, name)
        virial = expected[f"{name}/virial"]
        assert_close(found.gradient.virial / count, virial / count, tolerance, name)


def elements_in(case):
    present = {symbol for atoms in structures(case).values() for symbol in atoms.symbols}
    return [x for x in model(case).elements if x in present]


@pytest.mark.parametrize("case", CASE_NAMES)
def test_every_golden_case(case, monkeypatch):
    if case in ("3layer", "published_3l"):  # emulating the tensor cores would take minutes
        monkeypatch.setenv("STAND_IN_ARCHITECTURE", "75")
    elements = elements_in(case)
    executor = on_gpu(runtime_content(model(case), elements), model(case).dtype)
    assert_reproduces(executor, case, elements, bound(case, tables=True))


@pytest.mark.parametrize(
    ("case", "precision", "architecture", "exact"),
    [
        ("1layer_v1_24", "float32", 80, False),
        ("1layer_v1_24", "float32", 75, False),
        ("rare_products", "float32", 90, False),
        ("rare_norms", "float64", 86, False),
        ("tensor_1layer", "float64", 90, True),
    ],
)
def test_the_kernels_for_wide_models(case, precision, architecture, exact, monkeypatch):
    monkeypatch.setenv("STAND_IN_ARCHITECTURE", str(architecture))
    executor = on_gpu(runtime_content(model(case), exact=exact), precision, AS_IF_WIDE)
    assert_reproduces(executor, case, model(case).elements, bound(case, precision, not exact))


class Pair:
    """One runtime file on both engines."""

    def __init__(self, path, threads=1):
        file = read_runtime_file(path)
        self.elements, self.sizes = file.elements, file.output_sizes
        self.gpu = on_gpu(file.content, threads=threads)
        self.cpu = NativeExecutor(file.content, "float64")

    def crystal(self, cells=(2, 2, 2), seed=0, **options):
        return random_crystal(np.random.default_rng(seed), self.elements, cells, **options)

    def assert_agree(self, atoms, used_gpu=True):
        found, expected = (compute(x, self.elements, atoms) for x in (self.gpu, self.cpu))
        assert self.gpu.used_gpu == used_gpu
        assert found.shortest_distance == pytest.approx(expected.shortest_distance, rel=1e-9)
        assert_close(found.energy, expected.energy, 1e-9)
        assert_close(found.energies, expected.energies, 1e-9)
        for name, values in vars(expected.gradient).items():
            assert_close(getattr(found.gradient, name), values, 1e-9, name)
        return found


@cache
def pair_of(path=ROOT / "tests/formats/pair_cutoffs.v1.grace"):
    return Pair(path)


@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
@pytest.mark.parametrize("cells", [(1, 1, 1), (1, 2, 7), (9, 2, 2)])
def test_the_search_finds_every_bond(pbc, cells):
    atoms = pair_of().crystal(cells, pbc=pbc)
    atoms.positions += (np.arange(len(atoms)) * 300)[:, None] * atoms.cell[0] * atoms.pbc[0]
    atoms.cell[2] += 5 * atoms.cell[0]
    pair_of().assert_agree(atoms)


def test_two_layers_and_the_energy_alone():
    pair = pair_of(TINY_TWO_LAYERS)
    atoms, launches = pair.crystal(), []
    pair.assert_agree(atoms)
    energies = []
    for detail in (Detail.GRADIENT, Detail.ENERGY):
        before = counter("launches")
        energies.append(compute(pair.gpu, pair.elements, atoms, detail).energy)
        launches.append(counter("launches") - before)
    assert energies[0] == energies[1] and launches[1] < 0.7 * launches[0]


def test_weights_on_the_energies():
    pair = pair_of(TINY_TWO_LAYERS)
    atoms = pair.crystal()
    given = Structure.of(atoms), species_of(atoms.numbers, pair.elements), np.arange(8.0)
    assert_close(pair.gpu.weighted_forces(*given), pair.cpu.weighted_forces(*given), 1e-9)
    assert pair.gpu.used_gpu
    pair.assert_agree(atoms)  # the weights are gone again


def test_a_step_copies_only_the_positions_and_its_bits_do_not_depend_on_the_list():
    pair = pair_of()
    atoms = pair.crystal((3, 3, 2))
    pair.assert_agree(atoms)
    atoms.rattle(0.05, seed=1)
    before = counter("uploaded_bytes")
    with_old_list = pair.assert_agree(atoms)
    assert counter("uploaded_bytes") - before == 8 * (9 + 3 * len(atoms))
    pair.assert_agree(pair.crystal())
    with_new_list = pair.assert_agree(atoms)
    assert (with_old_list.gradient.forces == with_new_list.gradient.forces).all()

    atoms.numbers = np.roll(atoms.numbers, 1)
    pair.assert_agree(atoms)
    atoms.positions[0] += 1.1
    pair.assert_agree(atoms)
    atoms.set_cell(0.85 * atoms.cell, scale_atoms=True)
    pair.assert_agree(atoms)


def test_chunks_fit_the_free_memory(monkeypatch):
    pair = Pair(TINY_TWO_LAYERS)
    atoms = pair.crystal((4, 3, 3))
    gc.collect()
    before = counter("allocated_bytes")
    at_once = pair.assert_agree(atoms)
    needed = counter("allocated_bytes") - before

    pair = Pair(TINY_TWO_LAYERS)
    gc.collect()
    monkeypatch.setenv("STAND_IN_BYTES", str(counter("allocated_bytes") + 5000))
    with pytest.raises(MemoryError, match=r"allocate \d+ MiB: the GPU is out of memory"):
        pair.assert_agree(atoms)
    monkeypatch.setenv("STAND_IN_BYTES", str(counter("allocated_bytes") + int(0.9 * needed)))
    in_chunks = pair.assert_agree(atoms)
    assert (in_chunks.gradient.forces == at_once.gradient.forces).all()


def test_all_memory_is_given_back():
    gc.collect()
    before = counter("allocated_bytes")
    pair = Pair(TINY_TWO_LAYERS)
    pair.assert_agree(pair.crystal((2, 1, 1)))
    assert counter("allocated_bytes") > before
    del pair
    gc.collect()
    assert counter("allocated_bytes") == before


def test_batches():
    pair = Pair(ROOT / "tests/formats/pair_cutoffs.v1.grace", threads=2)
    cells = [pair.crystal((2, 1, k % 3 + 1), seed=k, pbc=k != 2) for k in range(6)]
    cells[4].positions[1] = cells[4].positions[0]
    batch = list(map(Structure.of, [*cells, Atoms()]))
    found, expected = (x.compute_batch(batch, pair.elements, True) for x in (pair.gpu, pair.cpu))
    assert pair.gpu.used_gpu and list(found.statuses != 0) == [k == 4 for k in range(7)]
    for name, values in vars(expected).items():
        np.testing.assert_allclose(getattr(found, name), values, 1e-9, 1e-9, err_msg=name)


def test_a_further_output():
    pair = pair_of(TINY_TWO_LAYERS)
    atoms = pair.crystal()
    given = Structure.of(atoms), species_of(atoms.numbers, pair.elements), "further"
    found, expected = (x.output(*given, pair.sizes["further"]) for x in (pair.gpu, pair.cpu))
    assert pair.gpu.used_gpu and expected[:, 0].all()
    assert_close(found, expected, 1e-9)


def test_a_collision_keeps_its_huge_forces():
    zbl = model("pair_cutoffs_zbl")
    content, atoms = runtime_content(zbl, zbl.elements[:1]), Atoms(zbl.elements[:1] * 2)
    atoms.positions[1] = 0.01, 0.002, 0.003
    gpu, cpu = on_gpu(content), NativeExecutor(content, "float64")
    found, expected = (compute(x, zbl.elements, atoms).gradient for x in (gpu, cpu))
    assert gpu.used_gpu and np.abs(expected.forces).max() > 1e5
    assert_close(found.forces, expected.forces, 1e-12)


def test_the_cpu_takes_what_is_beyond_the_gpu():
    pair = pair_of()
    pair.assert_agree(pair.crystal((1, 1, 1), spacing=0.8), used_gpu=False)  # too many neighbours
    atoms = pair.crystal()
    assert len(compute(pair.gpu, pair.elements, atoms, Detail.BONDS).bonds.centers)
    assert not pair.gpu.used_gpu
    assert compute(pair.gpu, pair.elements, Atoms()).energy == 0
    atoms.positions[5] = atoms.positions[2]
    with pytest.raises(StructureError, match="atoms 2 and 5 coincide"):
        compute(pair.gpu, pair.elements, atoms)
    pair.assert_agree(pair.crystal())


def test_the_cpu_takes_a_program_that_the_generator_cannot_write(caplog):
    rare = model("rare_radial")
    executor = on_gpu(runtime_content(rare, exact=True))
    name, atoms = next(iter(structures("rare_radial").items()))
    found = compute(executor, rare.elements, atoms)
    assert not executor.used_gpu and "The CPU will compute the energy" in caplog.text
    expected = np.load(CASES / "rare_radial" / "expected.npz")[f"{name}/forces"]
    assert_close(found.gradient.forces, expected, 1e-9)
