"""The command grace_utils, which converts, exports and summarises models.

This module has the arguments. _subcommands/grace_utils.py acts on them, and is imported late so
that --help is quick.
"""

import argparse
from collections.abc import Sequence

from tensorpotential.cli._running import run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_utils", description="Convert, export and summarise GRACE models."
    )
    add = parser.add_argument
    text = "a model.yaml, its folder, a fit's seed/1, a SavedModel, an FS file or a runtime file"
    add("-p", "--potential", required=True, help=text)
    add("-c", "--checkpoint-path", help="by default the one beside model.yaml, or the fit's best")
    add("-os", "--output-suffix", default="converted", help="for new files (default: converted)")
    add("--param_dtype", choices=["float32", "float64"], help="must be that of the checkpoint")
    commands = parser.add_subparsers(dest="command", required=True, metavar="SUBCOMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text)

    summary = command("summary", "list the instructions, with their weights and arithmetic")
    text = "1 adds their settings, and 2 also the blocks of their outputs"
    summary.add_argument("-v", "--verbose", type=int, choices=[0, 1, 2], default=0, help=text)

    export = command("export", "write a SavedModel, an FS, runtime or ONNX file, or CUDA kernels")
    export.add_argument("-n", "--saved-model-name", default="saved_model", metavar="NAME")
    kinds = export.add_mutually_exclusive_group()
    kinds.add_argument("-sf", dest="format", action="store_const", const="fs", help="an FS file")
    text = "by default native for a NAME.grace, onnx for .onnx, cuda for .kernels, else saved_model"
    formats = ["saved_model", "fs", "native", "onnx", "cuda"]
    kinds.add_argument("--format", choices=formats, help=text)
    text = "for cuda: the cards to compile for, such as sm_90; by default this machine's first"
    export.add_argument("--arch", nargs="+", metavar="SM", help=text)
    text = "for cuda: only this one; by default the model's own, and float64 for LAMMPS's 'run 0'"
    export.add_argument("--precision", choices=["float32", "float64"], help=text)
    export.add_argument("-e", "--elements", nargs="+", help="export only these")
    export.add_argument("--exact", action="store_true", help="a runtime file without splines")
    text = "for native: reuse an earlier export of the same content, as pair_coeff does"
    export.add_argument("--cached", action="store_true", help=text)
    grades = export.add_mutually_exclusive_group()
    text = "for grades: an .asi file, or a gmm_artifacts.npz other than the model's own"
    grades.add_argument("--uq-artifacts", "--active-set", metavar="FILE", help=text)
    grades.add_argument("--no-uq", action="store_true", help="leave the model's own grades out")
    export.add_argument("-ck", "--communicated-keys", nargs="+", help="has no effect")

    aux = command("aux_model", "write a SavedModel, as export does")
    aux.add_argument("-o", "--output-path", dest="saved_model_name", required=True)
    aux.add_argument("-ck", "--communicated-keys", nargs="+", help="has no effect")
    aux.set_defaults(command="export", format="saved_model", elements=None, exact=False)
    aux.set_defaults(uq_artifacts=None, no_uq=False, arch=None, precision=None, cached=False)

    reduce = command("reduce_elements", "keep only some elements")
    reduce.add_argument("-e", "--elements", nargs="+", required=True, help="in their new order")

    for name, text in [
        ("cast_model", "change the precision; write beside the model"),
        ("cast_model_param", "change the precision; write a folder and a SavedModel"),
    ]:
        cast = command(name, text)
        cast.add_argument("-curr", choices=["fp32", "fp64"], required=True, help="what it has")
        cast.add_argument("-to", choices=["fp32", "fp64"], required=True, help="what it gets")

    command("update_model", "convert a model.yaml in the old list form, and its checkpoint")
    command("resave_checkpoint", "write the checkpoint without the state of its fit")
    kokkos = commands.add_parser("export_kokkos")
    for flags in (["-o", "--output"], ["--arch"], ["--uq-artifacts"]):
        kokkos.add_argument(*flags)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    arguments = _parser().parse_args(argv)

    def act() -> None:
        from tensorpotential.cli._subcommands import grace_utils as model_commands

        getattr(model_commands, arguments.command)(arguments)

    return run(act)
