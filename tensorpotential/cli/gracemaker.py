"""The command gracemaker, which fits a model. The work is done in training/commands.py."""

import argparse
import json
import logging
import math
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli import _label_flags as label_flags
from tensorpotential.cli._running import Stopped, run
from tensorpotential.training.interruption import Interrupted, interruptible
from tensorpotential.training.output.log_file import LogFile
from tensorpotential.training.trainers.devices import cluster_position

_log = logging.getLogger(__name__)


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be above 0")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gracemaker",
        description="Fit a GRACE potential, as input.yaml says or as --data suggests.",
    )
    parser.add_argument(
        "input", nargs="?", type=Path, default=Path("input.yaml"), help="by default input.yaml"
    )

    add = parser.add_argument_group("without an input file").add_argument
    text = "choose a model and all settings for these data, write the input file, and fit"
    add("--data", nargs="+", metavar="FILE", help=text)
    add("--test-data", nargs="+", metavar="FILE", help="data whose errors are only reported")
    text = "with -p: old data to keep training on, or without FILE structures that the model labels"
    add("--replay", nargs="*", metavar="FILE", help=text)
    text = "of the model; by default the data and the time decide"
    add("--size", choices=["small", "medium", "large"], help=text)
    add("-t", "--template", action="store_true", help="ask questions and write the input file")

    add = parser.add_argument_group("changing the input").add_argument
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as in fit.maxiter=3")
    add("--minutes", type=_positive, metavar="N", help="the wall-clock time that the fit may take")
    add("--seed", type=int, metavar="N", help="the seed, which names the folder seed/N")
    text = "fit N models on one split of the data, with consecutive seeds"
    add("--ensemble", type=int, default=1, metavar="N", help=text)
    add("-p", "--potential", type=Path, metavar="MODEL", help="the model to start from")
    add("-cn", "--checkpoint-name", type=Path, metavar="PREFIX", help="the weights to start from")
    add("-m", "--multigpu", action="store_true", help="use all visible GPUs")

    group = parser.add_argument_group("going on with a fit")
    add = group.add_mutually_exclusive_group().add_argument
    add("-r", "--restart-best-test", action="store_true", help="from the best checkpoint")
    add("-rl", "--restart-latest", action="store_true", help="from the latest checkpoint")
    add("-rs", "--restart-suffix", metavar="S", help="from checkpoint<S>, such as .epoch_10")
    add = group.add_argument
    add("--reset-epoch-and-step", action="store_true", help="count from zero again")
    add("--no-intra-epoch-redo", action="store_true", help="drop the rest of an interrupted epoch")

    add = parser.add_argument_group("output and checks").add_argument
    add("-s", "--save-model", action="store_true", help="do not fit: write seed/N/saved_model")
    text = "write the FS file too"
    add("-sf", "--save--fs", "--save-fs", dest="save_fs", action="store_true", help=text)
    add("--check", action="store_true", help="only validate the input file")
    add("-cm", "--check-model", action="store_true", help="only count the weights, for 89 elements")
    add("-l", "--log", default="log.txt", metavar="NAME", help="the log's name in seed/N")
    add("-nj", "--no-jit", "-e", "--eager", action="store_true", help="run without XLA")
    label_flags.add_label_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run gracemaker with these arguments, or those of the process, and return the exit code."""
    began, parser = time.monotonic(), _parser()
    arguments = label_flags.parse(parser, argv)
    if arguments.test_data and not arguments.data:
        parser.error("--test-data needs --data. In an input file it is data.test_filename")
    if arguments.size and not arguments.data:
        parser.error("--size goes only with --data")
    if arguments.data and (arguments.save_model or arguments.template):
        parser.error("--data starts a fit, so it cannot go with -s or -t")
    if arguments.data and arguments.checkpoint_name and not arguments.potential:
        parser.error("with --data, -cn needs the model of its weights, as -p")
    if arguments.replay is not None and not (arguments.data and arguments.potential):
        parser.error("--replay is for fine-tuning, so it needs --data and -p")
    if arguments.save_model and (arguments.check or arguments.check_model):
        parser.error("-s writes a model, so it cannot go with --check or -cm")
    if arguments.ensemble < 1 or (arguments.ensemble > 1 and arguments.save_model):
        parser.error("--ensemble needs a number of models to fit, so it cannot go with -s")
    return run(lambda: _act(arguments, began))


def _act(arguments: argparse.Namespace, began: float) -> None:
    """Run the wizard, or else run the job with its log and with the handling of signals."""
    if arguments.template:
        from tensorpotential.cli._wizard import run_wizard

        return run_wizard(arguments.input)
    if cluster_position()[0]:  # only the first worker reports on the fit
        logging.getLogger("tensorpotential").setLevel(logging.ERROR)
    log = LogFile()
    with log.listening(), interruptible():
        try:
            _dispatch(arguments, log, began)
        except Interrupted as stop:
            advice = "To go on, run the same command with -rl as its only restart or reset flag"
            _log.warning("Stopped on %s. %s", stop.signal.name, advice)
            raise Stopped(0 if stop.signal == signal.SIGINT else 128 + stop.signal) from None


def _dispatch(arguments: argparse.Namespace, log: LogFile, began: float) -> None:
    from tensorpotential.training import commands  # imported late, so that --help is quick
    from tensorpotential.training.initial.starting_point import LATEST, StartFlags
    from tensorpotential.training.input.fine_tuning import Tuning
    from tensorpotential.training.output.folder import BEST

    suffix = arguments.restart_suffix and arguments.restart_suffix.removesuffix(".index")
    restart = LATEST if arguments.restart_latest else suffix
    start, tuning = (arguments.potential, arguments.checkpoint_name), None
    if arguments.data and arguments.potential:  # the input file will name the model
        tuning = Tuning(arguments.potential, arguments.checkpoint_name, arguments.replay)
        start = None, None
    flags = StartFlags(
        BEST if arguments.restart_best_test else restart,
        *start,
        arguments.reset_epoch_and_step,
        arguments.no_intra_epoch_redo,
    )
    overrides = _overrides(arguments)
    job = commands.Job(
        arguments.input,
        overrides,
        flags,
        arguments.data,
        arguments.test_data,
        tuning,
        arguments.size,
    )
    if arguments.save_model:
        commands.export_checkpoint(job, arguments.save_fs, not arguments.no_jit)
    elif arguments.check:
        commands.check_input(job)
    elif arguments.check_model:
        commands.count_weights(job)
    else:
        commands.fit(job, log, arguments.log, arguments.save_fs, began, arguments.ensemble)


def _overrides(arguments: argparse.Namespace) -> list[str]:
    """The values of --set, and the other flags that stand for a key of input.yaml, as KEY=VALUE."""
    flags = {
        "seed": arguments.seed,
        "fit.minutes": arguments.minutes,
        "fit.strategy": "mirrored" if arguments.multigpu else None,
        "fit.jit_compile": "false" if arguments.no_jit else None,
    }
    for name, value in label_flags.given_flags(vars(arguments)).items():
        flags[f"data.{name}"] = json.dumps(value, ensure_ascii=False)
    return [*arguments.set, *(f"{key}={x}" for key, x in flags.items() if x is not None)]
