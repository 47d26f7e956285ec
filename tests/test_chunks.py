"""Every case under XLA. Compiling takes most of the time, so it is done as seldom as can be."""

import logging

import numpy as np
import pytest
from support import (
    assert_same_results,
    calculator,
    model,
    random_crystal,
    results,
)

from tensorpotential.backends import choice
from tensorpotential.backends.chunks import Shape, choose_shape
from tensorpotential.calculator import TPCalculator


def compilations(caplog):
    return sum("Compiling with XLA" in record.message for record in caplog.records)


def test_md_in_chunks_compiles_once_and_says_so(caplog):
    import tensorflow as tf

    caplog.set_level(logging.WARNING)
    calc = TPCalculator(model("2layer_latest"), backend="tensorflow", precision="float32")
    atoms = random_crystal(np.random.default_rng(0), calc.element_map, (6, 5, 4))
    for step in range(4):
        atoms.rattle(0.05, seed=step)
        found = results(calc, atoms)
        assert_same_results(found, results(calculator("2layer_latest"), atoms), 2e-4)
    assert np.array_equal(results(calc, atoms)["forces"], found["forces"])
    assert results(calc, atoms[:0])["energy"] == 0
    assert calc._predictors[0]._compiled[0].shapes[0].atoms < len(atoms) / 3
    assert compilations(caplog) == 1
    assert tf.config.experimental.tensor_float_32_execution_enabled()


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


def test_auto_finds_a_gpu_without_importing_a_framework(monkeypatch, tmp_path):
    class Distribution:
        def __init__(self, name):
            self.name = name

    installed = [Distribution("tensorflow"), Distribution("nvidia_cudnn_cu12")]
    monkeypatch.setattr(choice.metadata, "distributions", lambda: installed)
    monkeypatch.setattr(choice, "_GPU_DRIVERS", [tmp_path])
    monkeypatch.setattr("tensorpotential.backends.tf.executor.has_gpu", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert choice.choose_backend("auto") == "native"
    installed.append(Distribution("nvidia_cuda_nvcc_cu12"))
    assert choice.choose_backend("auto") == "tensorflow"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choice.choose_backend("auto") == "native"
