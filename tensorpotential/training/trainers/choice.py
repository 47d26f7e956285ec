"""Chooses the trainer of a fit: the native one on CPUs, and TensorFlow's on GPUs."""

import os

from tensorpotential.errors import InputError
from tensorpotential.execution.choice import has_gpu
from tensorpotential.execution.native.machine import allowed_cpus, usable_cpus
from tensorpotential.model import Model
from tensorpotential.training.input.settings import Fit
from tensorpotential.training.loss import Loss
from tensorpotential.training.trainers.devices import Devices, mpi_position
from tensorpotential.training.trainers.mpi import MpiDevices
from tensorpotential.training.trainers.native.trainer import NativeTrainer
from tensorpotential.training.trainers.trainer import Trainer
from tensorpotential.training.weight_vector import WeightVector


def trainer_name(fit: Fit) -> str:
    """`native` or `tensorflow`, as `fit.trainer`, the way of starting and the hardware say."""
    has_tf_config, has_ranks = bool(os.environ.get("TF_CONFIG")), mpi_position()[1] > 1
    if fit.trainer == "native" and has_tf_config:
        raise InputError("fit.trainer: native does not use TF_CONFIG. Unset that, and use mpirun.")
    if fit.trainer == "tensorflow" and has_ranks and not has_tf_config:
        raise InputError("fit.trainer: tensorflow does not use MPI. Give each process a TF_CONFIG.")
    if fit.trainer != "auto":
        return fit.trainer
    needs_tensorflow = has_tf_config or (not has_ranks and has_gpu("tensorflow", thorough=True))
    return "tensorflow" if needs_tensorflow else "native"


def make_trainer(fit: Fit, model: Model, vector: WeightVector) -> Trainer:
    """The trainer for these weights of the model. Only one that needs TensorFlow imports it."""
    if trainer_name(fit) == "tensorflow":
        from tensorpotential.training.trainers.tf.trainer import TensorFlowTrainer

        mirrored = fit.strategy == "mirrored"
        return TensorFlowTrainer(model, vector, Loss(fit.full_loss), mirrored, fit.jit_compile)
    devices = MpiDevices() if mpi_position()[1] > 1 else Devices()
    return NativeTrainer(model, vector, devices, threads_of_worker(devices))


def threads_of_worker(devices: Devices) -> int:
    """The number of threads for this process. MPI ranks on one machine share its cores."""
    sharing = devices.sharing_cpus if isinstance(devices, MpiDevices) else 1
    own_share = len(allowed_cpus()) // sharing
    return usable_cpus() if sharing == 1 else max(min(usable_cpus(), own_share), 1)
