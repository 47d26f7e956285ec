"""The executor that TensorFlow, JAX and PyTorch share, and the choice among them."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
from support import (
    MO_FS,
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


def test_auto_finds_a_gpu_without_importing_a_framework(monkeypatch, tmp_path):
    class Distribution:
        def __init__(self, name):
            self.name = name

    installed = [Distribution("tensorflow"), Distribution("nvidia_cudnn_cu12")]
    monkeypatch.setattr(choice.metadata, "distributions", lambda: installed)
    monkeypatch.setattr(choice, "_GPU_DRIVERS", [tmp_path])
    imported = []

    def framework_module(name):
        imported.append(name)
        return SimpleNamespace(has_gpu=lambda: True)

    monkeypatch.setattr(choice, "framework_module", framework_module)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    installed += map(Distribution, ["torch", "jax"])
    assert choice.choose_backend("auto") == "native" and not imported
    installed.append(Distribution("nvidia-cublas"))
    assert choice.choose_backend("auto") == "torch"
    installed.append(Distribution("jax_cuda13_plugin"))
    assert choice.choose_backend("auto") == "jax"
    installed.append(Distribution("nvidia_cuda_nvcc_cu12"))
    assert choice.choose_backend("auto") == "tensorflow"
    imported.clear()
    assert TPCalculator(MO_FS, device="cpu").cutoff == pytest.approx(5.2) and not imported
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choice.choose_backend("auto") == "native"


@pytest.mark.framework
def test_an_onnx_file_does_not_look_for_a_gpu(monkeypatch):
    monkeypatch.setattr(choice, "has_gpu", lambda name: pytest.fail(f"it asked {name}"))
    assert TPCalculator(ROOT / "tests/formats/linear.v1.onnx", device="cpu").cutoff == 5.2
