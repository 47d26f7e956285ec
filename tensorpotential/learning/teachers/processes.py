"""Runs the teacher's calculators, each in a process of its own.

So several can work at once, and one that crashes or hangs costs only its structure. They are new
programs and not forks: a fork is unsafe with threads and GPUs, and `multiprocessing` would run the
user's script again.
"""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, NamedTuple

from ase import Atoms

from tensorpotential.errors import TeacherError, TensorPotentialError
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.learning.teachers.calculators import (
    Answer,
    Description,
    ask,
    describe,
    make_calculator,
)

_PROGRAM = f"""import json, sys
sys.path[:] = json.loads(sys.argv[1])
from {__name__} import serve
serve(int(sys.argv[2]))"""


class Question(NamedTuple):
    """A structure for a teacher."""

    name: str
    atoms: Atoms
    folder: Path  # for the files of its calculation


class Teacher:
    """A calculator in this process, for one that Python has passed as an object."""

    workers = 1

    def __init__(self, teacher: Any, arguments: Mapping[str, Any], elements: Sequence[str]) -> None:
        self._calc = make_calculator(teacher, arguments)
        self.description = describe(teacher, arguments, self._calc, elements)

    @property
    def threads(self) -> int:
        """The cores that one calculator has."""
        return max(usable_cpus() // self.workers, 1)

    def answers(self, questions: Iterable[Question]) -> Iterator[tuple[Question, Answer]]:
        """Yield each answer as soon as it is there. A question is taken only when it is begun."""
        return ((x, ask(self._calc, x.atoms, x.folder)) for x in questions)

    def close(self) -> None:
        """End all that is still running."""


class TeacherProcesses(Teacher):
    """Calculators in other processes, which print into the file `log`."""

    def __init__(
        self,
        teacher: Any,
        arguments: Mapping[str, Any],
        elements: Sequence[str],
        workers: int,
        timeout: float | None,
        log: Path,
    ) -> None:
        try:
            self._recipe = pickle.dumps((teacher, dict(arguments), list(elements)))
        except Exception as error:  # an object decides for itself what it raises
            raise TeacherError(
                f"the teacher cannot be sent to other processes ({error}). Name it as "
                "module:callable, or leave out the workers and the timeout."
            ) from None
        self.workers, self._timeout, self._log = workers, timeout, log
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        self._idle: list[Connection] = []
        try:
            self._start(1)  # alone at first, since it may have to download its weights
            self._start(workers - 1)
        except BaseException:
            self.close()
            raise

    def _start(self, count: int) -> None:
        """Start processes, and wait until they have made their calculators."""
        threads = {"OMP_NUM_THREADS": str(self.threads)} if self.workers > 1 else {}
        started = []
        for _ in range(count):
            ours, theirs = Pipe()
            with theirs, self._log.open("ab") as log:
                self._processes[ours] = subprocess.Popen(
                    [sys.executable, "-uc", _PROGRAM, json.dumps(sys.path), str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | threads,
                    start_new_session=True,  # so that it can be ended with all that it has started
                )
            started.append(ours)
        for connection in started:
            try:
                connection.send_bytes(self._recipe)
                reply = connection.recv()
            except (EOFError, ConnectionError):
                reply = f"the teacher has crashed at its start. {self._log} has what it printed."
            if not isinstance(reply, Description):
                raise TeacherError(reply)
            self.description = reply
            self._idle.append(connection)

    def answers(self, questions: Iterable[Question]) -> Iterator[tuple[Question, Answer]]:
        waiting = iter(questions)
        busy: dict[Connection, tuple[Question, float]] = {}  # each with the time when it is late
        while True:
            while len(busy) < self.workers and (question := next(waiting, None)):
                self._start(not self._idle)  # in place of one that has crashed
                connection = self._idle.pop()
                with contextlib.suppress(ConnectionError):  # then receiving fails too
                    connection.send(question)
                busy[connection] = question, time.monotonic() + (self._timeout or float("inf"))
            if not busy:
                return
            patience = min(late for _, late in busy.values()) - time.monotonic()
            ready = wait(list(busy), min(max(patience, 0), 3600))
            for connection, (question, late) in list(busy.items()):
                if connection in ready or time.monotonic() >= late:
                    del busy[connection]
                    yield question, self._receive(connection)

    def _receive(self, connection: Connection) -> Answer:
        if not connection.poll():
            self._end(connection)
            return f"no result after {self._timeout:g} seconds"
        try:
            answer: Answer = connection.recv()
        except (EOFError, ConnectionError):
            return f"the teacher's process has ended, with the exit code {self._end(connection)}"
        self._idle.append(connection)
        return answer

    def _end(self, connection: Connection) -> int:
        """End a process and the programs that it has started, and return its exit code."""
        with self._processes.pop(connection) as process, connection:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            return process.wait()

    def close(self) -> None:
        for connection in list(self._processes):
            self._end(connection)
        self._idle.clear()


def serve(descriptor: int) -> None:
    """The work of one process: make the calculator, and answer questions."""
    # The standard input is a pipe that closes when the loop's process ends, even by SIGKILL.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def end_with_the_loop() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_the_loop, daemon=True).start()
    os.set_inheritable(descriptor, False)  # or a DFT program would keep it open after a crash
    connection = Connection(descriptor)
    try:
        teacher, arguments, elements = connection.recv()
        calc = make_calculator(teacher, arguments)
        connection.send(describe(teacher, arguments, calc, elements))
    except (TensorPotentialError, OSError) as error:
        return connection.send(f"the teacher cannot be used: {error}")
    except (AttributeError, ImportError) as error:  # from unpickling
        return connection.send(f"the teacher must be in a module, and not in a script: {error}")
    with contextlib.suppress(EOFError):
        while question := connection.recv():
            connection.send(ask(calc, question.atoms, question.folder))
