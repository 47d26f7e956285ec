"""What backend="auto" chooses on a machine with a GPU, and the check of a framework on it."""

import os
from types import SimpleNamespace

import pytest
from support import CASES, assert_reproduces, run_python

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import GpuCheckError
from tensorpotential.execution import choice, framework_check
from tensorpotential.execution.chunked.executor import ChunkExecutor
from tensorpotential.execution.cuda import cards, nvrtc


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A machine with a card and all frameworks. Its lists say what it has, and who was asked."""
    machine = SimpleNamespace(packages=[], compilers=[], asked=[])

    def framework_module(name):
        machine.asked.append(name)
        return SimpleNamespace(has_gpu=lambda: True)

    monkeypatch.setattr(cards, "_DRIVER_FILES", [tmp_path])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvrtc, "installed_libraries", lambda: machine.compilers)
    monkeypatch.setattr(
        choice.metadata,
        "distributions",
        lambda: [SimpleNamespace(name=x) for x in machine.packages],
    )
    monkeypatch.setattr(choice, "find_spec", lambda name: name)
    monkeypatch.setattr(choice, "framework_module", framework_module)
    return machine


def test_a_framework_is_imported_only_if_there_is_a_cuda(machine, monkeypatch):
    assert choice.choose_backend("auto") == "native" and not machine.asked
    for package, backend in [
        ("nvidia-cublas", "torch"),
        ("jax_cuda13_plugin", "jax"),
        ("nvidia_cuda_nvcc_cu12", "tensorflow"),
    ]:
        machine.packages.append(package)
        assert choice.choose_backend("auto") == backend
    machine.asked.clear()
    assert choice.choose_backend("auto", "cpu") == "native"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choice.choose_backend("auto") == "native" and not machine.asked


def test_a_toolkit_that_is_not_from_pip_counts(machine):
    machine.compilers.append("libnvrtc.so.12")
    assert choice.choose_backend("auto") == "cuda" and not machine.asked
    assert choice.choose_backend("auto", exact=True) == "tensorflow"


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("CONDA_PREFIX", "lib"), ("CUDA_HOME", "lib64"), ("LD_LIBRARY_PATH", ".")],
)
def test_nvrtc_is_found_outside_of_pip(variable, folder, monkeypatch, tmp_path):
    library = tmp_path / folder / "libnvrtc.so.12"
    library.parent.mkdir(exist_ok=True)
    library.touch()
    assert library not in nvrtc.installed_libraries()
    monkeypatch.setenv(variable, str(tmp_path))
    assert library in nvrtc.installed_libraries()


@pytest.mark.framework
def test_a_framework_on_a_gpu_is_checked_once(monkeypatch, caplog):
    from tensorpotential.execution.torch import framework

    create, compute, checks = framework.Framework.__init__, ChunkExecutor.compute, []
    deviation = framework_check.executor_deviation

    def as_if_on_a_gpu(self, *arguments):
        create(self, *arguments)
        self.device = "GPU"

    def with_a_fault(self, *arguments):
        found = compute(self, *arguments)
        found.gradient.forces[:] *= 1.001
        return found

    monkeypatch.setattr(framework.Framework, "__init__", as_if_on_a_gpu)
    monkeypatch.setattr(
        framework_check, "executor_deviation", lambda *x: checks.append(1) or deviation(*x)
    )
    monkeypatch.setattr(choice, "has_gpu", lambda name: name == "torch")
    monkeypatch.setattr(ChunkExecutor, "compute", with_a_fault)
    with pytest.raises(GpuCheckError, match="torch on the GPU has failed its check"):
        TPCalculator(CASES / "linear", backend="torch")
    checks.clear()
    assert_reproduces(TPCalculator(CASES / "linear", exact=True), "linear", 1e-9)
    assert "Running on the CPU, because torch" in caplog.text and not checks

    monkeypatch.setattr(ChunkExecutor, "compute", compute)
    TPCalculator(CASES / "linear", backend="torch")
    assert checks
    checks.clear()
    assert TPCalculator(CASES / "linear", exact=True).ensemble.predictors[0].backend == "torch"
    assert not checks


def test_the_frameworks_are_told_to_take_only_the_memory_that_they_need(monkeypatch):
    for name in [x for x in os.environ if x.startswith(("XLA_PYTHON", "TF_FORCE"))]:
        monkeypatch.delenv(name)
    script = "import os, sys, unittest.mock\n"
    script += "sys.modules['jax'] = sys.modules['tensorflow'] = unittest.mock.Mock()\n"
    script += "import tensorpotential.execution.jax, tensorpotential.execution.tf\n"
    script += (
        "print(*map(os.getenv, ['XLA_PYTHON_CLIENT_PREALLOCATE', 'TF_FORCE_GPU_ALLOW_GROWTH']))"
    )
    assert run_python("-c", script).stdout.split() == ["false", "true"]
