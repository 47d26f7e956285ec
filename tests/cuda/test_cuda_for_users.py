"""What a user does with the CUDA engine: the calculator, kernel files and the real NVRTC."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import (
    CASES,
    ROOT,
    assert_close,
    assert_same_results,
    model,
    random_crystal,
    results,
    run_python,
)
from support.cuda import AS_IF_WIDE, counter, nvidia_headers

from tensorpotential import save_runtime_file
from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.cli import grace_utils
from tensorpotential.errors import (
    CudaError,
    GpuCheckError,
    InstallationError,
    ModelError,
    OptionError,
)
from tensorpotential.execution.cuda import cards, cubin_cache, kernel_file, nvrtc
from tensorpotential.model.formats.runtime_file import read_runtime_file

pytestmark = pytest.mark.slow
LINEAR = CASES / "linear"
TWO_LAYERS = ROOT / "tests/formats/two_layers.v1.grace"
KERNEL_SAMPLE = ROOT / "tests/formats/linear.v1.kernels"


def crystal(cells=(2, 2, 1)):
    return random_crystal(np.random.default_rng(0), model("linear").elements, cells)


def launches_for(calc, atoms):
    before = counter("launches")
    assert_same_results(
        results(calc, atoms), results(TPCalculator(LINEAR, device="cpu"), atoms), 1e-9
    )
    return counter("launches") - before


@pytest.fixture
def visible_card(stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(cards, "_DRIVER_FILES", [tmp_path])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_the_calculator(stand_in):
    calc, on_cpu = (
        TPCalculator(LINEAR, backend="cuda", device="cuda:1"),
        TPCalculator(LINEAR, device="cpu"),
    )
    atoms = crystal()
    assert launches_for(calc, atoms) and counter("last_card") == 1
    assert_close(calc.get_hessian(atoms), on_cpu.get_hessian(atoms), 1e-12)
    atoms.set_velocities(np.ones((4, 3)))
    assert_close(calc.get_heat_flux(atoms).total, on_cpu.get_heat_flux(atoms).total, 1e-12)

    before = counter("launches")
    forces = predict_structures([atoms] * 20, calc)["forces"]
    assert 0 < counter("launches") - before < 20
    assert_close(forces[19], on_cpu.get_forces(atoms), 1e-9)


@pytest.mark.filterwarnings("ignore:.*has no clusters for Ta")
def test_grades_of_a_cluster_model(stand_in):
    found, atoms = {}, random_crystal(np.random.default_rng(0), model("fs").elements[:2])
    for backend in ("cuda", "native"):
        calc = TPCalculator(model("fs"), backend=backend)
        calc.load_uq_artifacts(ROOT / "tests/grades/fs/gmm_artifacts.npz", compute_dsigma_dr=False)
        calc.calculate(atoms)
        before = counter("launches")
        found[backend] = calc.results["gamma"], counter("launches") - before
    assert found["cuda"][1] and not found["native"][1]
    assert_close(found["cuda"][0], found["native"][0], 1e-8)


def test_auto_uses_the_gpu_only_where_it_gains(visible_card):
    calc = TPCalculator(LINEAR, threads=1)
    assert not launches_for(calc, crystal())
    assert launches_for(calc, crystal((5, 5, 5)))
    assert not launches_for(calc, crystal())
    assert not launches_for(TPCalculator(LINEAR, threads=1, device="cpu"), crystal((5, 5, 5)))


def test_a_gpu_with_wrong_results_is_not_used(visible_card, monkeypatch, caplog):
    monkeypatch.setenv("STAND_IN_FAULT", "1")
    with pytest.raises(GpuCheckError, match="failed its check against the CPU: its energies"):
        TPCalculator(LINEAR, backend="cuda")
    assert not launches_for(TPCalculator(LINEAR, threads=1), crystal((5, 5, 5)))  # it is remembered
    assert "Running on the CPU, because the GPU has failed its check" in caplog.text

    monkeypatch.delenv("STAND_IN_FAULT")
    TPCalculator(LINEAR, backend="cuda")
    assert launches_for(TPCalculator(LINEAR, threads=1), crystal((5, 5, 5)))


def test_auto_leaves_a_card_that_is_full(visible_card, monkeypatch, caplog):
    monkeypatch.setenv("STAND_IN_BYTES", "0")
    assert not launches_for(TPCalculator(LINEAR, threads=1), crystal((5, 5, 5)))
    assert "Running on the CPU, because CUDA failed to allocate" in caplog.text


def test_what_is_missing_is_named(stand_in, monkeypatch):
    with pytest.raises(OptionError, match=r"there is no card 5\. CUDA sees 2"):
        TPCalculator(LINEAR, backend="cuda", device=5)
    with pytest.raises(OptionError, match="cannot use device='cpu'"):
        TPCalculator(LINEAR, backend="cuda", device="cpu")
    monkeypatch.setenv("STAND_IN_ARCHITECTURE", "35")
    with pytest.raises(InstallationError, match="cannot compile for sm_35"):
        TPCalculator(LINEAR, backend="cuda")
    monkeypatch.setattr(nvrtc, "installed_libraries", list)
    with pytest.raises(InstallationError, match=r"it is not installed\. Run `pip install"):
        TPCalculator(LINEAR, backend="cuda")


def test_without_a_driver(monkeypatch):
    monkeypatch.setenv("GRACE_CUDA_DRIVER", "libnothing.so")
    done = run_python(
        "-c",
        f"import tensorpotential.calculator as c; c.TPCalculator({str(LINEAR)!r}, backend='cuda')",
    )
    assert "CudaError: NVIDIA's driver cannot be opened" in done.stderr


def test_a_forked_child_does_not_touch_the_driver(visible_card):
    required, free = TPCalculator(LINEAR, backend="cuda"), TPCalculator(LINEAR, threads=1)
    assert launches_for(free, crystal((5, 5, 5)))
    if (child := os.fork()) == 0:
        code = 1
        try:
            with pytest.raises(CudaError, match="a forked process cannot use CUDA"):
                results(required, crystal())
            code = launches_for(free, crystal((5, 5, 4)))
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0


def export(*words):
    return grace_utils.main(["-p", *map(str, words)])


def test_kernels_that_are_made_ahead_of_time(stand_in, here, monkeypatch, capsys):
    assert export(LINEAR, "export", "-n", "m.grace") == 0
    assert export(LINEAR, "export", "--format", "cuda", "--arch", "sm_80", "9.0", "-n", "m") == 0
    assert export("m.grace", "export", "-n", "m.kernels", "--arch", "hopper") == 1
    assert "'hopper' is not an architecture" in capsys.readouterr().err
    monkeypatch.setattr(nvrtc, "installed_libraries", list)
    monkeypatch.setenv("STAND_IN_ARCHITECTURE", "86")
    assert launches_for(TPCalculator("m.grace", kernels="m.kernels"), crystal())

    with pytest.raises(ModelError, match=r"m.kernels: .* no kernels in float32 for sm_86"):
        TPCalculator("m.grace", kernels="m.kernels", precision="float32")
    save_runtime_file(model("linear").cast("float32"), "other.grace")
    with pytest.raises(ModelError, match="was made for another model"):
        TPCalculator("other.grace", kernels="m.kernels", precision="float64")
    with pytest.raises(OptionError, match="belongs to one runtime file"):
        TPCalculator(LINEAR, kernels="m.kernels")
    Path("cut.kernels").write_bytes(Path("m.kernels").read_bytes()[:-9])
    for wrong in ("cut.kernels", "m.grace"):
        with pytest.raises(ModelError, match="is damaged, is of a later release, or is another"):
            TPCalculator("m.grace", kernels=wrong)
    shutil.copy("m.kernels", "code.grace")
    with pytest.raises(ModelError, match="another kind of file"):
        TPCalculator("code.grace")


def test_the_sample_of_the_format_still_runs(stand_in):
    """The stand-in for NVRTC has made it, so its "cubins" are source that can run here."""
    path = KERNEL_SAMPLE.with_suffix(".grace")
    on_gpu, on_cpu = TPCalculator(path, kernels=KERNEL_SAMPLE), TPCalculator(path, device="cpu")
    atoms = random_crystal(np.random.default_rng(0), on_cpu.element_map)
    before = counter("launches")
    assert_same_results(results(on_gpu, atoms), results(on_cpu, atoms), 1e-9)
    assert counter("launches") > before


class CountingCompiler:
    version, compiled = (1, 0), 0

    def compile(self, source, architecture):
        self.compiled += 1
        return f"{source} for {architecture}".encode()


def test_many_jobs_compile_each_kernel_once_and_damage_is_mended():
    compiler, sources = CountingCompiler(), ["a", "b", "c"]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: cubin_cache.compile_all(sources, 90, compiler), range(4)))
    assert found == [{x: f"{x} for 90".encode() for x in sources}] * 4 and compiler.compiled == 3
    victim = next(Path(os.environ["GRACE_CACHE"]).rglob("*.sm_90"))
    victim.write_bytes(victim.read_bytes()[:-1])
    assert cubin_cache.compile_all(sources, 90, compiler) == found[0] and compiler.compiled == 4


def test_a_cache_that_cannot_be_written_costs_only_time(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRACE_CACHE", str(tmp_path / "file"))
    assert cubin_cache.compile_all(["a"], 90, CountingCompiler()) == {"a": b"a for 90"}


@pytest.mark.parametrize(
    ("architecture", "precision"), [(75, "float32"), (80, "float64"), (90, "float32")]
)
def test_the_real_nvrtc_compiles_every_kind_of_kernel(architecture, precision):
    nvidia_headers("nvrtc.h")
    compiler, schedule = nvrtc.find_compiler(architecture), read_runtime_file(TWO_LAYERS).schedule()
    plan = kernel_file.plans_for(schedule, precision, architecture, AS_IF_WIDE)["energy"]
    kinds = {x.label.split()[0] for x in plan.launches}
    assert kinds == {"geometry", "forth", "linear", "product", "small", "back", "settle", "forces"}
    assert bool(re.search("multiply<1", "".join(plan.sources.values()))) == (architecture >= 80)
    # Of each kind, the longest that compiles in a moment. `benchmarks/gpu.py --count` compiles all.
    by_length = sorted(plan.launches, key=lambda x: len(x.source))
    chosen = {x.label.split()[0]: x.name for x in by_length if x.source.count("\n") < 1500}
    assert chosen.keys() == kinds
    sources = {name: plan.sources[name] for name in chosen.values()}
    for name, source in {"gather_bonds": kernel_file.common_source(), **sources}.items():
        cubin = compiler.compile(source, architecture)
        assert cubin.startswith(b"\x7fELF") and name.encode() in cubin


def test_the_script_for_a_real_gpu(stand_in):
    options = "--parts cases sanitizer speed --cases linear --models fs --cells 2 --seconds 0"
    done = run_python(ROOT / "benchmarks/gpu.py", *options.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("of its bound") >= 2 and re.search(r"^fs +\d", done.stdout, re.M)
