"""Calls that could take long: Ctrl-C ends them, heaps of atoms are refused, threads are counted."""

import os
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from support import (
    CASES,
    ROOT,
    assert_same_results,
    calculator,
    model,
    results,
    run_python,
    structure_of,
)

from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.data.shards.preprocessing import worker_count
from tensorpotential.errors import StructureError
from tensorpotential.execution.native.library import load_library
from tensorpotential.execution.native.machine import usable_cpus

CASE = "2layer_latest"
INTERRUPTED = 6  # a status of grace.h
SMALL = bulk("Al", cubic=True)


@contextmanager
def signal_during(monkeypatch, function, handler=signal.default_int_handler):
    """Send SIGINT once this function of the runtime is under way, and collect its statuses."""
    original, statuses = getattr(load_library(), function), []
    timer = threading.Timer(0.08, os.kill, (os.getpid(), signal.SIGINT))

    def observed(*arguments):
        monkeypatch.setattr(load_library(), function, original)
        timer.start()
        # The handler may run as soon as the call returns, and append() would then be skipped.
        statuses.extend(map(original, *zip(arguments)))
        return statuses[0]

    monkeypatch.setattr(load_library(), function, observed)
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield statuses
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


LONG_CALLS = {  # each would take many seconds
    "forces": ("grace_compute", lambda calc: calc.get_forces(SMALL * 30)),
    "search": ("grace_compute", lambda calc: calc.get_forces(bulk("Al", a=0.8) * 30)),
    "flux": ("grace_compute", lambda calc: calc.get_heat_flux(SMALL * 30)),
    "hessian": ("grace_compute_weighted", lambda calc: calc.get_hessian(SMALL * 20, [0])),
    "batch": (
        "grace_compute_batch",
        lambda calc: predict_structures([bulk("Al", a=1.2)] * 2000, calc),
    ),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_ends_a_call_and_leaves_the_calculator_usable(monkeypatch, name, threads):
    calc, (function, call) = calculator(CASE, threads=threads), LONG_CALLS[name]
    before = results(calc, SMALL * 2)
    with signal_during(monkeypatch, function) as statuses, pytest.raises(KeyboardInterrupt):
        call(calc)
    assert statuses == [INTERRUPTED]
    assert_same_results(results(calc, SMALL * 2), before, 0)


def test_ctrl_c_ends_the_grades(monkeypatch):
    calc = TPCalculator(ROOT / "tests/formats/grades.v2.grace", threads=1)
    executor, species = calc.ensemble.predictors[0].prepare((large := SMALL * 35).numbers)
    size = calc.models[0].output_sizes["grades"]
    with signal_during(monkeypatch, "grace_compute_output") as statuses:
        with pytest.raises(KeyboardInterrupt):
            executor.output(structure_of(large), species, "grades", size)
    assert statuses == [INTERRUPTED]


def test_a_handler_that_does_not_raise_may_use_the_calculator(monkeypatch):
    calc, seen = TPCalculator(model(CASE), threads=2), []
    energy = calc.get_potential_energy(SMALL)
    with signal_during(
        monkeypatch, "grace_compute", lambda *_: seen.append(calc.get_potential_energy(SMALL))
    ):
        assert calc.get_potential_energy(SMALL * 12) == pytest.approx(12**3 * energy)
    assert seen == [energy] == [calc.get_potential_energy(SMALL)]


HEAPS = """
import resource, sys
import numpy as np, pytest
from ase import Atoms
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import StructureError

calc = TPCalculator(sys.argv[1], backend=sys.argv[2], threads=1)
calc.get_potential_energy(Atoms("Al", cell=[4, 4, 4], pbc=True))
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29, mapped + 2**29))
numbers, offsets = np.full(30_000, 13), np.random.default_rng(0).random((30_000, 3)) - 0.5
for width in 0, 0.01, 2:
    for pbc in True, False:
        atoms = Atoms(numbers, width * offsets, cell=[70, 70, 70], pbc=pbc)
        with pytest.raises(StructureError, match="coincide"):
            calc.get_potential_energy(atoms)
"""


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_heap_of_atoms_is_refused_before_its_bonds_fill_the_memory(backend):
    done = run_python("-c", HEAPS, CASES / CASE, backend)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(
    "count, spacing, message",
    [(3, 0, "atoms 0 and 1 coincide"), (10, 0, "atoms 0 and 1 coincide"), (11, 0.01, "nearly")],
)
def test_small_heaps(backend, count, spacing, message):
    positions = spacing * np.array(list(np.ndindex(count, count, count)))
    with pytest.raises(StructureError, match=message):
        calculator(CASE, backend=backend).get_forces(Atoms([13] * count**3, positions))


@pytest.mark.parametrize(
    "variables, limit",
    [
        ({"OMP_NUM_THREADS": "1,4"}, 1),
        ({"OMP_NUM_THREADS": "many", "SLURM_CPUS_ON_NODE": "2"}, 2),
        ({"SLURM_CPUS_ON_NODE": "1"}, 1),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "1"}, 1),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_STEP_TASKS_PER_NODE": "8(x2),7"}, 1),
    ],
)
def test_every_part_has_the_same_number_of_cpus(monkeypatch, variables, limit):
    """cpp_export/tests/cpu_quota_test.cpp tests the cgroups."""
    for name in [x for x in os.environ if x.startswith(("SLURM_", "OMP_NUM"))]:
        monkeypatch.delenv(name)
    expected = min(limit, usable_cpus())
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (predictor,) = TPCalculator(model("linear"), exact=True).ensemble.predictors
    executor, _ = predictor.prepare(np.zeros(0, int))
    assert usable_cpus() == worker_count() == executor.threads == expected


NO_ROOM_FOR_THREADS = """
import resource, sys
import pytest
from ase.build import bulk
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError

calc = TPCalculator(sys.argv[1], threads=1024)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, mapped + 2**28))
with pytest.raises(OptionError, match="threads could be started.*ulimit -v.*`threads` lower"):
    calc.get_forces(bulk("Al") * 40)
calc.set(threads=2)
calc.get_forces(bulk("Al") * 3)
"""


def test_threads_that_cannot_start_name_the_cause_and_the_cure():
    done = run_python("-c", NO_ROOM_FOR_THREADS, CASES / CASE)
    assert done.returncode == 0, done.stderr
