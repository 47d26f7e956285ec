"""Each pass leaves the numbers as they were, and does what it is for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from support import assert_close, model, mostly_slow, random_crystal, structure_of, structures

from tensorpotential import Model
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.numpy_executor import NumpyExecutor
from tensorpotential.execution.structure import Structure, species_of
from tensorpotential.potentials import get_preset, get_preset_settings
from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.gradient import bond_gradient
from tensorpotential.program.inference import BOND_GRADIENT, for_inference, with_gradient
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.passes import tabulate as tabulating
from tensorpotential.program.passes.elements import select_elements
from tensorpotential.program.passes.fold import fold_weights, share_repeats
from tensorpotential.program.passes.merge import merge_linear_maps
from tensorpotential.program.passes.narrow import narrow_sums
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.passes.tabulate import fit_quintic
from tensorpotential.program.schedule import schedule, source_side
from tensorpotential.program.serialization import from_plain_data, to_plain_data

SOME = mostly_slow(
    ["fs", "lora", "2layer_latest", "3layer", "pair_cutoffs_zbl", "rare_norms", "rare_radial"],
    quick=["fs"],
)


def graph_of(program, atoms):
    species = species_of(atoms.numbers, program.elements)
    structure = Structure.of(atoms)
    bonds = find_bonds(structure, species, program.cutoffs)
    return BondGraph(species, bonds.centers, bonds.neighbors, bonds.vectors, len(program.elements))


def run(program, atoms, weights=None):
    outputs = (
        program.outputs if BOND_GRADIENT in program.outputs else with_gradient(program).outputs
    )
    return Interpreter(graph_of(program, atoms), weights or {}).run(list(outputs.values()))


def folded(case):
    return fold_weights(model(case).lowered.program, model(case).weights)


def cost(program):
    return sum(map(multiply_adds, program.nodes))


def tables(program):
    return [node.inputs[1].shape[0] for node in program.nodes if isinstance(node.op, p.Spline)]


def assert_unchanged(case, program, tolerance=1e-12, atoms=None):
    atoms = atoms or structures(case)["cluster"]
    before = run(model(case).lowered.program, atoms, model(case).weights)
    for new, old in zip(run(program, atoms), before, strict=True):
        assert_close(new, old, tolerance)


@pytest.mark.parametrize("case", SOME)
@pytest.mark.parametrize("apply", [lambda x: x, share_repeats, prune_rows, merge_linear_maps])
def test_exact_passes(case, apply):
    program = apply(folded(case))
    assert_unchanged(case, program)
    assert cost(program) <= cost(folded(case))
    assert all(isinstance(n.op, p.Constant) for n in program.nodes if n.domain == "weight")


@pytest.mark.parametrize("apply", [prune_rows, merge_linear_maps])
def test_passes_save_arithmetic(apply):
    assert cost(apply(folded("2layer_latest"))) < cost(folded("2layer_latest"))


@pytest.mark.parametrize("size", ["small", "medium"])
def test_narrower_sums(size):
    settings = get_preset_settings("FS")[size]
    preset = Model(get_preset("FS")({"Mo": 0, "W": 1}, **settings))
    program = fold_weights(prune_rows(preset.lowered.program), preset.weights)
    atoms = random_crystal(np.random.default_rng(0), program.elements)
    inputs = structure_of(atoms), species_of(atoms.numbers, program.elements), Detail.GRADIENT
    both = program, narrow_sums(program)
    old, new = (NumpyExecutor(with_gradient(x), "float64").compute(*inputs) for x in both)
    assert np.abs(old.gradient.forces).max() > 1e-3
    assert_close(new.energies, old.energies, 1e-12)
    assert_close(new.gradient.forces, old.gradient.forces, 1e-12)
    sums = [sum(multiply_adds(n) for n in x.nodes if isinstance(n.op, p.Aggregate)) for x in both]
    assert sums[1] < sums[0]


def test_a_chain_of_maps_is_merged_only_where_that_is_cheaper():
    def maps_left(middle):
        x = b.lookup(b.constant(np.ones((1, 1, 8))), "nothing", "atom")
        x = b.matmul(
            b.matmul(x, b.constant(np.ones((8, middle)))), b.constant(np.ones((middle, 8)))
        )
        program = fold_weights(replace(folded("fs"), outputs={"x": x}), {})
        return sum(isinstance(n.op, p.Linear) for n in merge_linear_maps(program).nodes)

    assert (maps_left(20), maps_left(2)) == (1, 2)


@pytest.mark.parametrize("case", SOME)
def test_selecting_elements(case):
    chosen = model(case).elements[:0:-1]
    atoms = structures(case)["cluster"]
    atoms.symbols = list(np.resize(chosen, len(atoms)))
    program = select_elements(folded(case), chosen)
    assert program.elements == chosen
    assert_unchanged(case, program, atoms=atoms)


@pytest.mark.parametrize("case", SOME)
def test_tables_hold_from_the_shortest_bond_to_beyond_the_cutoff(case):
    program = tabulating.tabulate(folded(case), "float64")
    assert tables(program)
    assert_unchanged(case, program, 1e-6)
    dimer = structures(case)["dimer"]
    for distance in [0.002, 0.3, *(model(case).cutoff - np.array([1.0, 1e-3, 1e-9]))]:
        dimer.set_distance(0, 1, distance)
        assert_unchanged(case, program, 1e-6, dimer)


@pytest.mark.slow
def test_tables_for_each_pair_keep_to_their_budget(monkeypatch):
    assert 9 in tables(tabulating.tabulate(folded("3layer"), "float32"))
    monkeypatch.setattr(tabulating, "PAIR_TABLE_BUDGET", 1000)
    program = tabulating.tabulate(folded("3layer"), "float64")
    assert 9 not in tables(program)
    assert_unchanged("3layer", program, 1e-6)


def test_the_measured_error_of_a_table_is_its_real_one():
    coefficients, measured = fit_quintic(np.sin(30 * np.linspace(0, 1, 4 * 32 + 1))[:, None])
    t = np.linspace(0, 1, 50)
    slopes = np.polynomial.polynomial.polyval(
        t, np.polynomial.polynomial.polyder(coefficients.T[0])
    )
    real = np.abs(slopes * 32 / 30 - np.cos(30 * (np.arange(32)[:, None] + t) / 32)).max()
    assert real / 2 < measured < real * 2
    assert fit_quintic(np.abs(np.linspace(-1, 1.1, 257))[:, None])[1] > 1e-3


@pytest.mark.parametrize(
    "case, stages",
    [("fs", 1), ("2layer_latest", 3), pytest.param("3layer", 5, marks=pytest.mark.slow)],
)
def test_schedule(case, stages):
    planned = schedule(for_inference(model(case).lowered.program, model(case).weights))
    assert len(planned.stages) == stages
    assert_unchanged(case, planned.program)
    assert from_plain_data(*to_plain_data(planned)).program == planned.program != folded(case)


@pytest.mark.parametrize("size, most_numbers", [("small", 500), ("large", 2000)])
def test_two_layers_keep_little_for_each_atom(size, most_numbers):
    preset = "GRACE_2LAYER_latest"
    full = Model(get_preset(preset)({"W": 0}, **get_preset_settings(preset)[size]))
    stages = schedule(for_inference(full.lowered.program, full.weights, tables="float32")).stages
    stage = {node: k for k, phases in enumerate(stages) for phase in phases for node in phase}
    kept = {x for node in stage for x in node.inputs if stage.get(x, np.inf) < stage[node]}
    assert 0 < sum(x.rows * x.channels for x in kept) < most_numbers


@pytest.mark.parametrize("case", ["fs", "2layer_latest", "pair_cutoffs_zbl"])
def test_the_backward_program_can_be_differentiated_again(case):
    program = tabulating.tabulate(folded(case), "float64")
    gradient = with_gradient(program).outputs[BOND_GRADIENT]
    graph = graph_of(program, structures(case)["cluster"])
    (second,) = Interpreter(graph).run([bond_gradient(gradient)])

    direction = np.random.default_rng(0).normal(size=graph.vectors.shape)
    moved = [replace(graph, vectors=graph.vectors + h * direction) for h in (1e-6, -1e-6)]
    ahead, behind = (Interpreter(g).run([gradient])[0].sum() for g in moved)
    assert np.sum(second[:, :, 0] * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_a_program_prints_one_line_for_each_node():
    program = model("linear").lowered.program
    lines = str(program).splitlines()
    assert len(lines) == len(program.nodes) + 1
    assert any("Weight(name='R/crad')" in line for line in lines)


@pytest.mark.parametrize("seed", range(20))
def test_the_minimum_cut_costs_what_scipy_finds(seed):
    rng = np.random.default_rng(seed)
    matrix = (
        rng.integers(1, 50, (30, 30)) * (rng.random((30, 30)) < 0.2) * (1 - np.eye(30, dtype=int))
    )
    side = source_side({(a, b): matrix[a, b] for a, b in np.argwhere(matrix).tolist()}, 0, 29)
    cut = matrix[sorted(side)][:, sorted(set(range(30)) - side)].sum()
    assert (
        29 not in side and cut == maximum_flow(csr_array(matrix, dtype="int32"), 0, 29).flow_value
    )
