"""A workspace of the native runtime, whose long calls can be ended by Ctrl-C."""

import os
import threading
import weakref
from collections.abc import Callable, Generator
from ctypes import c_void_p
from typing import Any

from tensorpotential.execution.native.library import InterruptCallback, check, load_library


class _SignalWatch:
    """A callback for the runtime that lets Python run its signal handlers.

    Python runs a handler only while it executes Python code, so it would not do so before a native
    call has returned. If a handler raises, as that of Ctrl-C does, the callback keeps the exception
    in `error` and tells the runtime to stop.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        answers = self._answers()
        next(answers)
        self.callback = InterruptCallback(answers.send)

    def _answers(self) -> Generator[int, object, None]:
        # This is a generator because it resumes inside the `try`. In a function the handler would
        # run before the first line, and ctypes would print the exception and drop it.
        try:
            yield 0
            while True:
                yield 0
        except GeneratorExit:
            return
        except BaseException as error:
            self.error = error
            yield 1


class Workspace:
    """The threads, scratch memory and neighbour list for one call at a time, in one process."""

    def __init__(self, model: c_void_p, threads: int) -> None:
        self._library = load_library()
        self.handle, self.process = c_void_p(), os.getpid()
        check(self._library.grace_workspace_create(model, threads, self.handle))
        weakref.finalize(self, _free, self.handle, self.process).atexit = False
        self._watch: _SignalWatch | None = None

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        """Call a function of the runtime on this workspace, and raise if it fails."""
        is_main_thread = threading.get_ident() == threading.main_thread().ident
        if is_main_thread != (self._watch is not None):  # only that thread runs signal handlers
            self._set_watch(_SignalWatch() if is_main_thread else None)
        status = function(self.handle, *arguments)
        if self._watch and (error := self._watch.error) is not None:
            self._set_watch(None)
            raise error
        check(status)

    def _set_watch(self, watch: _SignalWatch | None) -> None:
        callback = watch.callback if watch else InterruptCallback()
        self._watch = watch
        self._library.grace_workspace_set_interrupt(self.handle, callback, None)


def _free(workspace: c_void_p, process: int) -> None:
    if process == os.getpid():
        load_library().grace_workspace_free(workspace)
