"""The executor that TensorFlow, JAX and PyTorch share."""

import logging

import numpy as np
import pytest
from support import (
    ROOT,
    assert_same_results,
    calculator,
    model,
    random_crystal,
    results,
)

from tensorpotential.calculator import TPCalculator
from tensorpotential.execution import choice
from tensorpotential.execution.chunked.chunks import Shape, choose_shape


def compilations(caplog):
    return sum("Compiling with XLA" in record.message for record in caplog.records)


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
@pytest.mark.framework
def test_md_in_chunks_compiles_once_and_says_so(caplog, backend):
    import jax
    import tensorflow as tf

    caplog.set_level(logging.WARNING)
    calc = TPCalculator(model("2layer_latest"), backend=backend, precision="float32")
    atoms = random_crystal(np.random.default_rng(0), calc.element_map, (6, 5, 4))
    for step in range(4):
        atoms.rattle(0.05, seed=step)
        found = results(calc, atoms)
        assert_same_results(found, results(calculator("2layer_latest"), atoms), 2e-4)
    assert np.array_equal(results(calc, atoms)["forces"], found["forces"])
    assert results(calc, atoms[:0])["energy"] == 0
    executor, _ = calc.ensemble.predictors[0].prepare(atoms.numbers)
    assert executor.shapes[0].atoms < len(atoms) / 3
    assert compilations(caplog) == 1
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("most_slots", [2048, 1 << 17])
def test_a_stream_of_structures_needs_a_handful_of_shapes(most_slots):
    rng, shapes = np.random.default_rng(0), []
    for atoms, neighbors in zip(
        2 ** rng.uniform(0, 9, 1000), rng.integers(0, 150, 1000), strict=True
    ):
        shape = choose_shape(shapes, int(atoms), neighbors, most_slots)
        assert shape.width >= neighbors and shape.atoms * shape.width <= most_slots
        shapes += [shape] * (shape not in shapes)
    assert len(shapes) <= 7


def test_an_atom_with_more_bonds_than_a_chunk_holds():
    assert choose_shape([Shape(30, 68)], 5, 3000, 2048).atoms == 1


@pytest.mark.framework
def test_an_onnx_file_does_not_look_for_a_gpu(monkeypatch):
    monkeypatch.setattr(choice, "has_gpu", lambda name: pytest.fail(f"it asked {name}"))
    assert TPCalculator(ROOT / "tests/formats/linear.v1.onnx", device="cpu").cutoff == 5.2
