"""The command grace_preprocess, which turns large data files into shards for a fit."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorpotential.cli import _label_flags as label_flags
from tensorpotential.cli._running import run
from tensorpotential.errors import ModelError, OptionError

# The flags that the later stages take over from the first, with their defaults.
_DEFAULTS: dict[str, Any] = {
    "batch_size": 8,
    "strategy": "structures",
    "cutoff": 6.0,
    "precision": "float64",
    **dict.fromkeys(("elements", "cutoff_dict", "energy_col", "forces_col", "stress_col")),
    **dict.fromkeys(label_flags.NAMES),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_preprocess",
        description="Turn data files of any size into shards that gracemaker streams from. "
        "A run that was stopped goes on when it is started again.",
    )
    add = parser.add_argument
    add("input", nargs="+", type=Path, help="any files or folders that gracemaker reads")
    add("-o", "--output", type=Path, default=Path("tf_dataset"), help="default: %(default)s")
    add("-e", "--elements", help="Mo,Nb, or ALL, Alexandria or MP; default: those in the data")
    add("--energy-col", help="default: energy_corrected if there is one, else energy")
    add("--forces-col", help="default: forces")
    add("--stress-col", help="default: stress")
    add("--rerun", action="store_true", help="make the shards again, even if they are up to date")
    label_flags.add_label_flags(parser)

    add = parser.add_argument_group("only for the statistics in stats.json").add_argument
    add("-c", "--cutoff", type=float, help="in Å; default: 6")
    add("-cd", "--cutoff_dict", help="the name of a table, or a mapping such as '{MoNb: 5}'")
    add("-b", "--batch_size", type=int, help="default: 8")
    add("-s", "--strategy", choices=["structures", "atoms", "neighbours"], help="what -b counts")
    add("--precision", choices=["float64", "float32"], help="the shards are always in float64")

    add = parser.add_argument_group("for job scripts").add_argument
    add("--task-id", type=int, default=0, help="from 0")
    add("--total-task-num", type=int, default=1, help="the tasks that share the work")
    share, rest = "do this task's share", "do whatever is left"
    for stage, text in enumerate((share, rest, share, rest), 1):
        add(f"--stage-{stage}", action="store_true", help=text)

    add = parser.add_argument_group("accepted, and without effect").add_argument
    for flag in ("--sharded-input", "--is-fit-stress", "--remove_stage1", "--dense-nbr"):
        add(flag, action="store_true")
    add("-bu", "--max-n-buckets", type=int)
    add("--compression")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    arguments = label_flags.parse(_parser(), argv, ("-e", "--elements"))
    return run(lambda: _preprocess(arguments))


def _preprocess(arguments: argparse.Namespace) -> None:
    from tensorpotential.data.shards import preprocessing
    from tensorpotential.data.shards.making import Recipe

    is_later = not arguments.stage_1 and any(getattr(arguments, f"stage_{k}") for k in (2, 3, 4))
    flags = _DEFAULTS | (preprocessing.remembered_flags(arguments.output) if is_later else {})
    flags |= {key: x for key in _DEFAULTS if (x := getattr(arguments, key)) is not None}
    if not 0 <= arguments.task_id < arguments.total_task_num:
        raise OptionError("--task-id counts from 0, and must be less than --total-task-num.")
    for key in ("cutoff", "batch_size"):
        if not 0 < flags[key] < math.inf:
            raise OptionError(f"--{key} must be positive, but is {flags[key]}.")
    columns = flags["energy_col"], flags["forces_col"], flags["stress_col"]
    symbols = label_flags.split_symbols(flags["elements"] or "")
    job = preprocessing.Job(
        arguments.input,
        arguments.output,
        Recipe(
            label_flags.read_options(flags, *columns),
            flags["energy_col"],
            flags["cutoff"],
            _pair_cutoffs(flags["cutoff_dict"]),
        ),
        preprocessing.named_elements(symbols) or None,
        flags["batch_size"],
        flags["strategy"],
        flags["precision"],
        arguments.task_id,
        arguments.total_task_num,
        takes_all=arguments.stage_2 or arguments.stage_4,
        rerun=arguments.rerun and not is_later,
    )
    preprocessing.preprocess(job, flags)


def _pair_cutoffs(text: str | None) -> dict[str, float] | str | None:
    """Parse --cutoff_dict: the name of a table of cutoffs, or a mapping such as {MoNb: 5}."""
    import yaml

    from tensorpotential.instructions.builtin.cutoffs import cutoff_matrix

    if not text:
        return None
    try:
        cutoffs = yaml.load(text.replace(":", ": "), yaml.BaseLoader)
        if not isinstance(cutoffs, str):
            cutoffs = {key: float(x) for key, x in cutoffs.items()}
            if not all(0 < x < math.inf for x in cutoffs.values()):
                raise ValueError
        cutoff_matrix(cutoffs, ["H"], 1.0)
    except ModelError as error:
        raise OptionError(f"--cutoff_dict: {error}") from None
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        raise OptionError(
            f"--cutoff_dict cannot be {text!r}. Give a table's name, or a mapping such as "
            "'{MoNb: 5}'."
        ) from None
    return cutoffs
