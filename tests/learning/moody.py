"""A teacher for the tests: EMT, which keeps a diary of its calls and fails when it is told to."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from ase.calculators.emt import EMT


class Moody(EMT):
    """`moods` maps a number of atoms to the way in which structures of that size fail."""

    def __init__(self, diary=None, moods=None, pause=0, kill_at=None):
        super().__init__()
        self.diary, self.moods, self.pause, self.kill_at = diary, moods or {}, pause, kill_at

    def calculate(self, atoms, *arguments, **keywords):
        if Path("broken").exists():
            raise RuntimeError("no licence server")
        if self.diary:
            with open(self.diary, "a") as file:
                print(os.getpid(), self.directory, time.monotonic(), file=file)
            if len(Path(self.diary).read_text().splitlines()) == self.kill_at:
                Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
                os.kill(os.getppid(), signal.SIGKILL)  # the command that has started this teacher
                time.sleep(600)
        time.sleep(600 if (mood := self.moods.get(len(atoms))) == "hang" else self.pause)
        if mood == "raise":
            raise RuntimeError("no convergence")
        if mood == "exit":
            raise SystemExit(3)
        if mood == "crash":
            os._exit(7)
        super().calculate(atoms, *arguments, **keywords)
        if mood == "nan":
            self.results["forces"] = self.results["forces"] * np.nan
        if mood == "smear":
            self.results["energy"] += 1
