"""The gradients of both trainers, against each other and against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CASE_NAMES, assert_close, marks_on, model, random_crystal, structure_of

from tensorpotential import Model
from tensorpotential.data.frame import Frame
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.structure import Bonds
from tensorpotential.potentials import get_preset
from tensorpotential.program import build
from tensorpotential.program.arrays import NumpyArrays
from tensorpotential.program.graph import in_order
from tensorpotential.program.inference import ENERGY
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.passes.sum_first import sum_first
from tensorpotential.program.primitives import Aggregate, Constant
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.input.settings import LossSettings
from tensorpotential.training.loss import Loss, joined_labels, labels_of
from tensorpotential.training.sets.samples import Sampler
from tensorpotential.training.trainers.choice import threads_of_worker
from tensorpotential.training.trainers.devices import Devices
from tensorpotential.training.trainers.native import trainer as native
from tensorpotential.training.trainers.native.operands import Operands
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


def native_gradient(potential, vector, samples, threads=2):
    trainer = native.NativeTrainer(potential, vector, Devices(), threads)
    return trainer.gradient(vector.joined(potential.weights), [trainer.prepare(samples)], LOSS)


def tensorflow_gradient(potential, vector, samples, shape, jit_compile=False):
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


def model_of(case):
    if case == "nine elements":
        return many_elements("GRACE_1LAYER_v1_24", cutoff_dict={"H*": 3.5})
    return model(case).cast("float64")


def assert_same_gradient(vector, found, expected, tolerance):
    """Variable by variable, so that no small gradient hides behind a large one."""
    floor = 1e-6 * np.abs(expected).max()
    for name, x in vector.split(expected).items():
        scale = max(np.abs(x).max(), floor)
        assert_close(vector.split(found)[name] / scale, x / scale, tolerance, name)


SOME_WEIGHTS = ("2layer_latest", ["I_out_1/reducing_", "I1/reducing_"])
ALL_CASES = [*((case, None) for case in [*CASE_NAMES, "nine elements"]), SOME_WEIGHTS]
QUICK_CASES = "fs", "1layer_latest", "2layer_latest", "pair_cutoffs_zbl", "nine elements"


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(
    ("case", "patterns"), [pytest.param(*x, marks=marks_on("trainers", x[0])) for x in ALL_CASES]
)
def test_both_trainers_give_the_same_gradient(case, patterns):
    potential = model_of(case)
    vector = WeightVector(potential, patterns)
    samples = weighted_samples(potential, frames_for(potential.elements))
    most = max(sample.neighbor_counts.max() for sample in samples)
    is_dense = len(case) % 2  # so that both kinds of pack are met
    shape = PackShape(6, 6, most + 1) if is_dense else PackShape(6, 6 * (most // 8 + 1), 8)
    expected = tensorflow_gradient(potential, vector, samples, shape)
    assert_same_gradient(vector, native_gradient(potential, vector, samples)[1], expected, 1e-8)


@pytest.mark.parametrize(
    ("case", "patterns"),
    [pytest.param(*x, marks=() if x[0] in QUICK_CASES else pytest.mark.slow) for x in ALL_CASES],
)
def test_the_native_gradient_is_the_slope_of_the_loss(case, patterns):
    potential = model_of(case)
    vector, frames = WeightVector(potential, patterns), frames_for(potential.elements)
    samples = weighted_samples(potential, frames)
    (predictions,), joined = native_gradient(potential, vector, samples)
    for found, expected in zip(predictions, Evaluator(potential, 0).outputs(frames), strict=True):
        assert_close(found, expected, 1e-9)
    gradient = vector.split(joined)

    def native_loss(weights):
        evaluator = Evaluator(Model(potential.instructions, {**potential.weights, **weights}), 0)
        labels = joined_labels([sample.labels for sample in samples])
        return LOSS.total(NumpyArrays(), labels, LOSS.deltas, evaluator.outputs(frames))

    rng, slopes = np.random.default_rng(1), []
    for names in np.array_split(vector.names, min(len(vector.names), 4)):
        # Each variable adds as much to the slope, so that no small gradient hides behind a large.
        signs = {k: np.sign(gradient[k]) * rng.uniform(0, 1, gradient[k].shape) for k in names}
        step = {k: 1e-6 * x / max(np.abs(gradient[k]).sum(), 1e-3) for k, x in signs.items()}
        step |= {k: rng.normal(0, 1e-6, x.shape) for k, x in step.items() if not x.any()}
        up, down = ({k: potential.weights[k] + s * x for k, x in step.items()} for s in (1, -1))
        slope = sum((gradient[k] * x).sum() for k, x in step.items())
        slopes.append(slope)
        assert (native_loss(up) - native_loss(down)) / 2 == pytest.approx(slope, rel=1e-4)
    assert max(slopes) > 1e-8  # one case has weights on which the energy does not depend


def with_layer_norm():
    plain = many_elements("GRACE_1LAYER_v1_24", norm_out="layer").reduce_elements(MANY[:2])
    return plain.with_weights(
        {name: np.ones_like(x) for name, x in plain.weights.items() if name.endswith("scale")}
    )


@pytest.mark.parametrize(
    "trainer", ["native", pytest.param("tensorflow", marks=pytest.mark.framework)]
)
def test_float32_gives_the_gradient_of_float64_even_for_a_lone_atom(trainer):
    double = with_layer_norm()
    single, samples = double.cast("float32"), weighted_samples(double, frames_for(MANY[:2]))
    expected = native_gradient(double, WeightVector(double), samples)[1]
    if trainer == "native":
        found = native_gradient(single, WeightVector(single), samples)[1]
    else:
        found = tensorflow_gradient(
            single, WeightVector(single), samples, PackShape(9, 50, 8), True
        )
    assert_close(found / np.abs(expected).max(), expected / np.abs(expected).max(), 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASE_NAMES)
def test_each_case_has_the_same_native_gradient_in_float32(case):
    double = model(case).cast("float32").cast("float64")
    single, vector = double.cast("float32"), WeightVector(double)
    samples = weighted_samples(double, frames_for(double.elements))
    expected = native_gradient(double, vector, samples)[1]
    found = native_gradient(single, WeightVector(single), samples)[1]
    assert_close(found / np.abs(expected).max(), expected / np.abs(expected).max(), 2e-4)


@pytest.mark.parametrize("case", ["fs", "2layer_latest"])
def test_threads_groups_kernels_and_the_order_of_bonds_change_only_rounding(
    case, instruction_set, monkeypatch
):
    potential, rng = model_of(case), np.random.default_rng(0)
    dense = random_crystal(rng, potential.elements, (3, 3, 2), 1.5)
    frames = [*frames_for(potential.elements), Frame(structure_of(dense), "", 0, 1.0, None, None)]
    vector, samples = WeightVector(potential), weighted_samples(potential, frames)
    assert samples[-1].neighbor_counts.min() > 128  # so that they take several chunks
    first, again = (native_gradient(potential, vector, samples, threads=3)[1] for _ in range(2))
    assert np.array_equal(first, again)

    def shuffled(sample):
        order = np.lexsort((rng.random(len(sample.bonds.centers)), sample.bonds.centers))
        return sample._replace(bonds=Bonds(*(x[order] for x in vars(sample.bonds).values())))

    monkeypatch.setenv("GRACE_SIMD", "baseline")
    monkeypatch.setattr(native, "_BYTES_PER_THREAD", 0)  # each structure is a group of its own
    plain = native_gradient(potential, vector, list(map(shuffled, samples)), threads=1)[1]
    assert_same_gradient(vector, first, plain, 1e-9)


@pytest.mark.parametrize("kind", ["square", "mae", "huber", "piecewise_linear"])
@pytest.mark.parametrize("takes_norm", [False, True])
def test_the_slopes_of_each_loss_are_its_finite_differences(kind, takes_norm):
    term = {"weight": 2, "type": kind, "delta": 0.7, "delta_1": 0.5, "delta_2": 1.2}
    forces, stress = term | {"use_l2_norm": takes_norm}, term | {"use_frobenius_norm": takes_norm}
    loss = Loss(LossSettings(energy=term, forces=forces, stress=stress, virial=term))
    labels = joined_labels(loss.weighted([labels_of(frame) for frame in frames_for(["H"])]))
    rng = np.random.default_rng(1)
    outputs = [rng.normal(size=labels[key].shape) for key in ("energy", "forces", "stress")]
    for k, slope in enumerate(loss.slopes(labels, outputs)):
        step = rng.normal(0, 1e-7, slope.shape)
        up, down = ([x + s * step if n == k else x for n, x in enumerate(outputs)] for s in (1, -1))
        values = [loss.total(NumpyArrays(), labels, loss.deltas, x) for x in (up, down)]
        assert (values[0] - values[1]) / 2 == pytest.approx((slope * step).sum(), rel=1e-5)


def test_sums_and_functions_of_weights_are_differentiated():
    """No built-in instruction has them, but a user's may."""
    potential = many_elements("LINEAR")
    vector = WeightVector(potential)
    shape = potential.weights[vector.names[0]].shape
    weight = build.reshape(build.weight(vector.names[0], shape), shape[0], -1)
    mixed = build.add(build.function(weight, "tanh"), build.affine(weight, 3))
    nodes = [mixed, build.einsum("ab->a", build.power(mixed, 2))]
    assert len(in_order(nodes)) == 7
    operands, rng = Operands(nodes, potential.weights, vector), np.random.default_rng(0)
    weights, adjoint = vector.joined(potential.weights), rng.normal(size=operands.size)
    gradient = operands.pull_back(adjoint, operands.compute(weights)[1], weights.dtype)
    step = rng.normal(0, 1e-6, len(weights))
    change = (operands.compute(weights + step)[0] - operands.compute(weights - step)[0]) / 2
    assert gradient @ step == pytest.approx(adjoint @ change, rel=1e-6)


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


def test_a_fit_needs_no_affinity_mask_which_macos_lacks(monkeypatch):
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    assert threads_of_worker(Devices()) == usable_cpus()
