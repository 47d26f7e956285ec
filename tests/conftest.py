import gc
import os
import shutil

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the test processes already fill the cores
os.environ.setdefault(  # for quick compiling; XLA_FLAGS="" tests without them
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
gc.set_threshold(20_000)  # with three frameworks loaded, collecting takes a twentieth of the time
pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    text = "take every golden case through every framework, and not through one of them"
    parser.addoption("--exhaustive", action="store_true", help=text)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(
            items=[x for x in items if x.get_closest_marker("exhaustive")]
        )
        items[:] = [x for x in items if not x.get_closest_marker("exhaustive")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """xdist cannot send a log that names a file which is not in UTF-8."""
    report = yield
    report.sections = [(x, text.encode(errors="replace").decode()) for x, text in report.sections]
    return report


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def instruction_set(request, monkeypatch):
    """Models that are loaded during the test use these kernels."""
    from support import model

    from tensorpotential.calculator import TPCalculator
    from tensorpotential.errors import OptionError

    monkeypatch.setenv("GRACE_SIMD", request.param)
    try:
        TPCalculator(model("linear"), exact=True, backend="native")
    except OptionError as error:
        assert request.param != "baseline"
        pytest.skip(str(error))
    return request.param


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    from support.lammps import ENVIRONMENT

    monkeypatch.setenv("GRACE_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")  # no test may download a model
    for name in ("GRACE_CACHE", "HF_ENDPOINT"):
        monkeypatch.setitem(ENVIRONMENT, name, os.environ[name])


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """For LAMMPS, by way of paths with spaces and accents."""
    from support.lammps import HEADERS, build

    folder = tmp_path_factory.mktemp("mon modèle")
    shutil.copytree(HEADERS, folder / "en-têtes")
    built = build(folder, "--lammps", folder / "en-têtes")
    return shutil.copy(built, tmp_path_factory.mktemp("my plugin"))


@pytest.fixture
def lammps(plugin, tmp_path):
    from support.lammps import Lammps

    return Lammps(plugin, tmp_path)
