"""Each key of input.yaml changes the fit, is refused, or is reported as having no effect.

The keys come from the settings' classes, so a new key fails here until it has a value below.
Each is tried for a new and for a loaded model: in a plain input, and in one that it needs.
"""

import contextlib
import io
import os
import re
import shutil
import tempfile
import typing
from functools import cache
from pathlib import Path

import ase.io
import numpy as np
import pytest
import yaml
from support.fits import INPUT, labelled_cells, skip_exports

from tensorpotential.cli import grace_preprocess, gracemaker
from tensorpotential.training import session
from tensorpotential.training.input.settings import AdamParams, Input, ScipyParams, Section
from tensorpotential.training.optimizers import adam_fit
from tensorpotential.training.output import recorder, results
from tensorpotential.training.trainers import choice

PLAIN = {
    "cutoff": 3.2,
    "data": {
        "filename": "../data.xyz",
        "test_size": 2,
        "reference_energy": 0,
        "save_dataset": False,
    },
    "fit": {"maxiter": 2, "batch_size": 4, "reset_epoch_and_step": True, "jit_compile": False},
}
SMALL = INPUT["potential"]["kwargs"] | dict(max_order=1, lmax=0, fs_parameters=[[1, 1]])
POTENTIALS = {
    "new": {"preset": "FS", "kwargs": SMALL},
    "loaded": {"filename": "../old/model.yaml", "checkpoint_name": "../old/checkpoints/checkpoint"},
}

STRESS = "fit.loss.stress.weight=1"
SWITCH = "fit.loss.switch.after_iter=1 fit.maxiter=3"
STREAMING = "data.pipeline=streaming"
SHARDS = "data.distributed=true data.path=../shards/stage3 data.test_size=null"
PIECEWISE = "SECTION.type=piecewise_linear"
LBFGS, BFGS = "fit.optimizer=L-BFGS-B fit.maxiter=4", "fit.optimizer=BFGS"
DECAY = "fit.scheduler=cosine_decay"
# At this rate the loss does not fall, so that the scheduler reduce_on_plateau acts.
STUCK = "fit.opt_params.learning_rate=1e-12 fit.maxiter=4 SECTION.patience=0"
PLATEAU = f"{STUCK} SECTION.minimum_learning_rate=0"

# The value to try for each key; after a |, the other keys that it needs in order to act.
# The longest ending of the key that is listed counts. SECTION stands for the key's section.
TRIALS = {
    "seed": "2",
    "cutoff": "3.4",
    "cutoff_dict": "{Cu: 3.0}",
    "data.filename": "../other.xyz",
    "test_filename": "../other.xyz",
    "test_size": "3",
    "validation_size": "2",
    "train_size": "6",
    "reference_energy": "{Al: 1, Cu: 2}",
    "stress_units": f"GPa | {STRESS}",
    "energy_units": "meV | data.forces_units=eV/A data.stress_units=eV/A3",
    "forces_units": "-eV/A",
    "virial_units": f"meV | {STRESS} data.virial_key=other_s",
    "length_units": "pm",
    "dump_elements": "[Al, Cu]",
    "mtp_stress_sign": "plus",
    "config_type_weights": "{Default: {forces: 0}}",
    "energy_key": "other_e",
    "forces_key": "other_f",
    "stress_key": f"other_s | {STRESS}",
    "virial_key": f"other_s | {STRESS}",
    "type_map": "[Al, Cu]",
    "save_dataset": "true",
    "pipeline": "streaming",
    "target_metric": f"100 | {STREAMING}",
    "metric_strategy": f"atoms | {STREAMING} SECTION.target_metric=12",
    "distributed": "true | data.path=../shards/stage3 data.test_size=null",
    "path": f"../other_shards/stage3 | {SHARDS}",
    "test_path": f"../other_shards/stage3 | {SHARDS}",
    "test_shards": f"1 | {SHARDS} data.path=[../shards/stage3,../other_shards/stage3]",
    "preset": "LINEAR",
    "kwargs": "{max_order: 1, n_rad_max: 2}",
    "custom": "module.function",
    "potential.filename": "../other/model.yaml",
    "checkpoint_name": "../other/checkpoints/checkpoint",
    "finetune_foundation_model": "no-such-model",
    "elements": "[Cu, Al]",
    "reduce_elements": "true",
    "scale": "2.5",
    "avg_n_neigh": "3",
    "param_dtype": "float64",
    **dict.fromkeys(["weight", "energy_loss_weight", "forces_loss_weight", "l2_reg"], "7"),
    "type": "mae",
    "delta": "0.001 | SECTION.type=huber",
    "delta_1": f"0.0005 | {PIECEWISE}",
    "delta_2": f"0.0011 | {PIECEWISE} SECTION.delta_1=0.001",
    **dict.fromkeys(
        ["beta_1", "beta_2", "beta_3"],
        f"0.5 | {PIECEWISE} SECTION.delta_1=0.001 SECTION.delta_2=0.002",
    ),
    "use_l2_norm": "true | SECTION.type=huber",
    "use_frobenius_norm": f"true | {PIECEWISE}",
    "scale_w_by_norm": "true | SECTION.type=huber SECTION.norm_threshold=0.1",
    "norm_threshold": "0.1 | SECTION.type=huber SECTION.scale_w_by_norm=true",
    "after_iter": f"2 | {SWITCH} SECTION.learning_rate=0.1",
    "switch.learning_rate": f"0.1 | {SWITCH}",
    "learning_rate_reduction_factor": f"0.5 | {SWITCH}",
    **{
        f"switch.{term}.{key}": f"0.001 | {SWITCH} fit.loss.{term}={{weight:1,type:huber}}"
        for term in ["energy", "forces", "stress", "virial"]
        for key in ["weight", "delta"]
    },
    "normalize_weights": "true | fit.loss.energy.normalize_by_samples=false",
    "normalize_force_per_structure": "true | fit.loss.forces.normalize_by_samples=false",
    "weighting.type": "energy_based",
    **{
        f"weighting.{key}": f"{value} | SECTION.DElow=0.02"
        for key, value in dict(
            energy="cohesive",
            DEup=0.1,
            DFup=1.5,
            DElow=0.1,
            DE=0.1,
            DF=0.1,
            wlow=0.1,
            nfit=3,
            n_lower=1,
            n_upper=1,
            reftype="cluster",
            seed=1,
        ).items()
    },
    "optimizer": "L-BFGS-B",
    **dict.fromkeys(["opt_params.beta_1", "opt_params.beta_2", "learning_rate", "epsilon"], "0.05"),
    **dict.fromkeys(["weight_decay", "clipnorm", "global_clipnorm", "clipvalue"], "0.05"),
    "amsgrad": "false | SECTION.beta_2=0.05",
    "ema_momentum": "0.5 | SECTION.use_ema=true",
    "gtol": f"1e9 | {LBFGS}",
    "ftol": f"0.99 | {LBFGS}",
    **dict.fromkeys(["maxcor", "maxls", "maxfun"], f"1 | {LBFGS}"),
    "xrtol": f"1e9 | {BFGS}",
    "c1": f"0.85 | {BFGS}",
    "c2": f"0.001 | {BFGS}",
    "scheduler": "linear_decay",
    "minimum_learning_rate": f"9e-13 | {PLATEAU}",
    "scheduler_params.warmup_epochs": f"1 | {DECAY}",
    "scheduler_params.cold_learning_rate": f"0.001 | {DECAY} SECTION.warmup_epochs=1",
    **dict.fromkeys(["warmup_epochs", "cold_learning_rate"], "1"),
    **dict.fromkeys(["patience", "cooldown"], f"1 | {PLATEAU}"),
    "reduction_factor": f"0.5 | {PLATEAU}",
    "monitor": f"train_loss | {PLATEAU}",
    "stop_at_min": f"true | {STUCK}",
    "fit.stop_at_min": f"true | {STUCK.replace('SECTION', 'fit.learning_rate_reduction')}",
    "resume_lr": "false",
    **dict.fromkeys(["maxiter", "batch_size", "test_batch_size"], "3"),
    "target_total_updates": "20",
    "minutes": "1e-9",
    "checkpoint_freq": "1 | fit.save_all_regular_checkpoints=true",
    "checkpoint_freq_steps": "1",
    "trainable_variable_names": "[reducing_]",
    "dense_max_neigh_cap": "1",
    "trainer": "tensorflow",
    "split_seed": "6",
    "decay_all": "true | SECTION.weight_decay=0.5",
    "files": "{../data.xyz: {energy_zero: 1}}",
    "free_atom_energies": "{Al: 5, Cu: 6}",
    "stability_weight": "1 | potential.free_atom_energies=auto",
    "prefer_last_within": "1e9 | fit.opt_params.learning_rate=1e-30",
    "add_elements": "[Ni]",
    "zbl_cutoff": "2.9",
    "lora": "{all: {rank: 2}}",
    "strategy": "mirrored",
    "jit_compile": "true",
}


def keys_of(section, path=""):
    """All keys below a section, each with the class that declares it."""
    yield from ((f"{path}{key}", section) for key in section.without_effect.split())
    yield from ((f"{path}{key}", section) for key in section.unsupported)
    for key, field in section.model_fields.items():
        kinds = [field.annotation, *typing.get_args(field.annotation)]
        if typing.get_origin(field.annotation) is dict:  # its keys are the user's own
            kinds = []
        inner = [x for x in kinds if isinstance(x, type) and issubclass(x, Section)]
        for kind in [AdamParams, ScipyParams] if key == "opt_params" else inner:
            yield from keys_of(kind, f"{path}{key}.")
        if not inner and key != "opt_params":
            yield f"{path}{key}", section


def trial_of(key, section):
    """The assignment to try, the keys that make its section valid, and those that it needs."""
    words = key.split(".")
    listed = (TRIALS.get(".".join(words[k:])) for k in range(len(words)))
    if not (trial := next(filter(None, listed), None)):
        field = section.model_fields.get(words[-1])
        assert field is None or isinstance(field.default, bool), f"add {key} to TRIALS"
        trial = "true" if field is None else str(not field.default)
    value, _, needs = trial.partition(" | ")
    path = ".".join(words[:-1])
    needs = [x.replace(":", ": ") for x in needs.replace("SECTION", path).split()]
    if path == "fit.scheduler_params" and "SECTION.patience" in trial:
        needs.append("fit.scheduler=reduce_on_plateau")
    basics = []
    if re.fullmatch(r"fit.loss.(energy|forces|stress|virial)", path):
        basics = [f"{path}.weight=1", "fit.maxiter=0"]  # the final errors show the loss
    elif key == "fit.reset_epoch_and_step":
        basics = [f"{key}=false"]
    elif section is ScipyParams:
        basics = [BFGS]
    elif path in ("fit.learning_rate_reduction", "fit.weighting"):
        basics, needs = needs, []  # these act only if the data and the loss make them
    elif key == "potential.reduce_elements":
        basics = ["data.filename=../copper.xyz"]
    return f"{key}={value}", tuple(basics), tuple(needs)


class Fits:
    """Runs tiny fits, and notes what they do apart from the files that they write."""

    def __init__(self, folder, patch):
        self.folder, self.calls = folder, []
        bar, save = adam_fit.progress, recorder.write_fit_state

        def note_export(state, folder, with_fs_file, fit):
            self.calls.append((fit.export_final_model, fit.jit_compile))

        def note_trainer(fit, *arguments):
            self.calls.append(choice.trainer_name(fit))
            return choice.make_trainer(fit.model_copy(update={"trainer": "native"}), *arguments)

        skip_exports(patch.setattr)
        patch.setattr(results, "export", note_export)
        patch.setattr(session, "make_trainer", note_trainer)
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(adam_fit, "progress", lambda *x: self.calls.append(x) or bar(*x))
        patch.setattr(recorder, "write_fit_state", lambda *x: self.calls.append(x[1]) or save(*x))
        self.run = cache(self._run)

    def _run(self, kind, overrides, *flags):
        """The exit code, the log, and all that the fit has done."""
        os.chdir(tempfile.mkdtemp(dir=self.folder))
        Path("input.yaml").write_text(yaml.safe_dump(PLAIN | {"potential": POTENTIALS[kind]}))
        self.calls = []
        with contextlib.redirect_stderr(io.StringIO()) as log:
            code = gracemaker.main([*flags, *(f"--set={x}" for x in overrides)])
        outcome = [self.calls]
        for path in sorted(Path("seed").rglob("*.*")):
            content = path.read_bytes() if path.is_file() and path.suffix == ".yaml" else b""
            outcome += [path, re.sub(rb'"total_time[^,}]*', b"", content)]
        return code, log.getvalue(), outcome

    def verdict(self, kind, assignment, others):
        key = assignment.partition("=")[0]
        for flags in [("--check",), ()]:
            code, log, outcome = self.run(kind, (*others, assignment), *flags)
            if code:
                assert "error: " in log
                return "refused"
            names = re.findall(r" - (.*) ha(?:s|ve) no effect", log)
            if any(f"{key}.".startswith(f"{x}.") for x in ", ".join(names).split(", ")):
                return "reported"
        code, log, without = self.run(kind, others)
        assert code == 0, log
        return "changes the fit" if outcome != without else None


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for seed, name in enumerate(["data", "other", "copper"]):
            cells = labelled_cells(8, seed, sizes=[1])
            for atoms in cells:
                atoms.info.update(other_e=1.0, other_s=np.ones(6))
                atoms.arrays["other_f"] = atoms.get_forces() / 2
            if name == "copper":
                for atoms in cells:
                    atoms.numbers[:] = atoms.calc.atoms.numbers[:] = 29
            ase.io.write(f"{name}.xyz", cells)
        assert grace_preprocess.main(["data.xyz", "-o", "shards", "-b", "3"]) == 0
        assert grace_preprocess.main(["other.xyz", "-o", "other_shards", "-b", "3"]) == 0
        fits = Fits(folder, patch)
        for name, change in [("old", "fit.maxiter=2"), ("other", "potential.scale=0.5")]:
            assert fits._run("new", [change])[0] == 0
            shutil.copytree("seed/1", folder / name)
        yield fits


@pytest.mark.slow
@pytest.mark.parametrize("kind", POTENTIALS)
def test_no_key_is_passed_over_in_silence(kind, fits):
    silent, idle = [], []
    for key, section in keys_of(Input):
        assignment, basics, needs = trial_of(key, section)
        if needs and fits.verdict(kind, assignment, basics + needs) != "changes the fit":
            idle.append(key)
        if not fits.verdict(kind, assignment, basics):
            silent.append(key)
    assert not silent + idle, f"Passed over: {silent}. Without effect where it should act: {idle}"
