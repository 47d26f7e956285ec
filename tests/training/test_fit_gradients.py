"""The gradient of a fit, against finite differences of the native runtime's results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, model, random_crystal, structure_of

from tensorpotential import Model
from tensorpotential.data.frame import Frame
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.potentials import get_preset
from tensorpotential.program.arrays import NumpyArrays
from tensorpotential.program.inference import ENERGY
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.passes.sum_first import sum_first
from tensorpotential.program.primitives import Aggregate, Constant
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.input.settings import LossSettings
from tensorpotential.training.loss import Loss
from tensorpotential.training.sets.samples import Sampler
from tensorpotential.training.trainers.tf.pack_shapes import choose_packer
from tensorpotential.training.trainers.tf.packs import Costs, Packer, PackShape, fill
from tensorpotential.training.weight_vector import WeightVector

LOSS = Loss(LossSettings(energy={"weight": 1}, forces={"weight": 1}, stress={"weight": 30}))
MANY = "H He Li Be B C N O F".split()


def many_elements(preset, **arguments):
    element_map = {symbol: k for k, symbol in enumerate(MANY)}
    sizes = dict(rcut=4.0, lmax=1, max_order=2, n_rad_max=2, embedding_size=2, avg_n_neigh=8)
    return Model(get_preset(preset)(element_map, **sizes, **arguments))


def frames_for(elements):
    """A crystal, a slab and a lone atom, with random labels."""
    rng = np.random.default_rng(0)
    shapes = [((2, 2, 1), True), ((1, 2, 1), [True, True, False]), ((1, 1, 1), False)]
    crystals = [random_crystal(rng, elements, cells, 2.7, pbc) for cells, pbc in shapes]
    return [
        Frame(
            structure_of(x), "", 0, rng.normal(), rng.normal(size=(len(x), 3)), rng.normal(size=6)
        )
        for x in crystals
    ]


def gradient_of(potential, vector, samples, shape, jit_compile=False):
    from tensorpotential.training.trainers.tf.gradients import Gradients

    plan = Packer((shape,)).plan([sample.neighbor_counts for sample in samples])
    packs = [fill([samples[k] for k in some], own, 2 * potential.cutoff) for own, some in plan]
    gradients = Gradients(potential, vector.names, LOSS.total, jit_compile, threads=2)
    return np.array(gradients(vector.joined(potential.weights), packs, LOSS.deltas, "CPU:0")[1])


@pytest.fixture
def untraced(case):
    """Tracing takes four times as long as running the same operations once. The small cases have
    it, as has every fit."""
    from tensorpotential.execution.tf import tf

    is_small = case in ("fs", "nine elements")
    tf.config.run_functions_eagerly(not is_small)
    yield
    tf.config.run_functions_eagerly(False)


def weighted_samples(potential, frames):
    samples = list(map(Sampler.of(potential), frames))
    labels = LOSS.weighted([sample.labels for sample in samples])
    return [sample._replace(labels=x) for sample, x in zip(samples, labels, strict=True)]


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(
    ("case", "patterns", "is_dense"),
    [
        ("fs", None, True),
        ("1layer_latest", None, False),
        ("2layer_latest", None, True),
        ("2layer_latest", ["I_out_1/reducing_", "I1/reducing_"], False),
        ("3layer", None, False),
        ("pair_cutoffs_zbl", None, True),
        ("rare_radial", None, True),
        ("rare_norms", None, False),
        ("nine elements", None, False),
    ],
)
def test_the_gradient_is_the_slope_of_the_native_loss(case, patterns, is_dense):
    potential = (
        many_elements("GRACE_1LAYER_v1_24", cutoff_dict={"H*": 3.5}) if " " in case else model(case)
    )
    potential = potential.cast("float64")
    vector, frames = WeightVector(potential, patterns), frames_for(potential.elements)
    samples = weighted_samples(potential, frames)
    most = max(sample.neighbor_counts.max() for sample in samples)
    shape = PackShape(6, 6, most + 1) if is_dense else PackShape(6, 6 * (most // 8 + 1), 8)
    gradient = vector.split(gradient_of(potential, vector, samples, shape))

    def native_loss(weights):
        evaluator = Evaluator(Model(potential.instructions, {**potential.weights, **weights}), 0)
        outputs = [np.concatenate(x) for x in zip(*map(evaluator.outputs, frames), strict=True)]
        labels = {k: np.concatenate([x.labels[k] for x in samples]) for k in samples[0].labels}
        return LOSS.total(NumpyArrays(), labels, LOSS.deltas, outputs)

    rng = np.random.default_rng(1)
    for names in np.array_split(vector.names, min(len(vector.names), 4)):
        # Each variable adds as much to the slope, so that no small gradient hides behind a large.
        signs = {k: np.sign(gradient[k]) * rng.uniform(0, 1, gradient[k].shape) for k in names}
        step = {k: 1e-6 * x / max(np.abs(gradient[k]).sum(), 1e-3) for k, x in signs.items()}
        step |= {k: rng.normal(0, 1e-6, x.shape) for k, x in step.items() if not x.any()}
        up, down = ({k: potential.weights[k] + s * x for k, x in step.items()} for s in (1, -1))
        slope = sum((gradient[k] * x).sum() for k, x in step.items())
        assert slope > 1e-8
        assert (native_loss(up) - native_loss(down)) / 2 == pytest.approx(slope, rel=1e-4)


def test_xla_and_float32_give_the_gradient_of_the_plain_graph_even_for_a_lone_atom():
    double = many_elements("GRACE_1LAYER_v1_24", norm_out="layer").reduce_elements(MANY[:2])
    ones = {name: np.ones_like(x) for name, x in double.weights.items() if name.endswith("scale")}
    double = Model(double.instructions, {**double.weights, **ones})
    single, samples = double.cast("float32"), weighted_samples(double, frames_for(MANY[:2]))
    plain = gradient_of(double, WeightVector(double), samples, PackShape(4, 4, 40))
    compiled = gradient_of(single, WeightVector(single), samples, PackShape(9, 50, 8), True)
    assert_close(compiled / np.abs(plain).max(), plain / np.abs(plain).max(), 2e-4)


@pytest.mark.parametrize("elements", [2, len(MANY)])
def test_summing_first_changes_no_energy(elements):
    potential = many_elements("LINEAR").reduce_elements(MANY[:elements])
    sample = Sampler.of(potential)(frames_for(potential.elements)[0])
    graph = BondGraph(sample.species, *vars(sample.bonds).values(), elements)
    before = potential.lowered.program
    after = sum_first(before)
    energies = Interpreter(graph, potential.weights).run(
        [x.outputs[ENERGY] for x in (before, after)]
    )
    assert_close(*energies, 1e-13)
    (total,) = (node for node in after.nodes if isinstance(node.op, Aggregate))
    assert isinstance(total.inputs[-1].op, Constant)
    assert total.rows == (4 * elements if elements == 2 else 4)


def test_the_native_bonds_are_those_of_the_plain_search():
    rng, cutoffs = np.random.default_rng(0), np.array([[3.0, 4.0], [4.0, 5.0]])
    atoms = random_crystal(rng, ["H", "He"], (2, 2, 2), pbc=[True, False, True])
    arguments = structure_of(atoms), atoms.numbers - 1
    both = BondFinder(["H", "He"], cutoffs)(*arguments), find_bonds(*arguments, cutoffs)
    rows = [np.unique(np.column_stack(list(vars(x).values())).round(9), axis=0) for x in both]
    assert len(rows[0]) > 50
    assert_close(*rows, 1e-8)


@given(seed=st.integers(0, 1000))
def test_packs_hold_every_structure_once_also_one_that_was_not_planned_for(seed):
    rng = np.random.default_rng(seed)
    batch = [rng.integers(0, rng.integers(1, 90), rng.integers(1, 40)) for _ in range(12)]
    packer = choose_packer(batch[:6], [batch[:6]], Costs(1e-4, 1e-6, 1e-6, 1e-3, 2, 64), 10**6, 1e9)
    batch.append(np.full(300, 200))
    plan = packer.plan(batch)
    assert sorted(k for _, members in plan for k in members) == list(range(len(batch)))
    assert all(shape.holds(np.concatenate([batch[k] for k in members])) for shape, members in plan)
