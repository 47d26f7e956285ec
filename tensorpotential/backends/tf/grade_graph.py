"""The signatures of a SavedModel that give the grades of a cluster model."""

from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.backends.tf.graph import FlatGraph, Tensors, compiled
from tensorpotential.instructions.grades import GRADES_AND_FEATURES, ClusterGrade
from tensorpotential.model import Model
from tensorpotential.program.inference import ENERGY


class GradeGraph(FlatGraph):
    """Its energy is gamma. It calls the model's signature, so that no part is traced twice."""

    def __init__(self, model: Model, grade: ClusterGrade, of_model: Any, jit_compile: bool) -> None:
        whole = model.lowered.program
        program = grade.program(whole, model.weights, model.elements, with_gradient=True)
        self._adopt(program, model.dtype, {})
        self._of_model = of_model
        self.signatures = {
            "compute_uq_gamma_only": compiled(self._gamma_only, jit_compile),
            "compute_uq": compiled(self._with_gradient, jit_compile),
        }

    def _gamma_only(self, data: Tensors) -> dict[str, Any]:
        outputs = dict(self._of_model(data))
        outputs["pair_f"] = outputs.pop("z_pair_f")
        table = self._run(data, [ENERGY, GRADES_AND_FEATURES])[0][GRADES_AND_FEATURES][:, 0]
        is_real = tf.range(tf.shape(table)[0]) < data["batch_tot_nat_real"]
        table = tf.where(is_real[:, None], table, np.float64(0))
        return outputs | {
            "gamma": table[:, 0],
            "atomic_sigma": table[:, 1],
            "gmm_cluster": tf.cast(table[:, 2], tf.int32),
            "total_sigma": tf.reduce_sum(table[:, 1]),
            "features": table[:, 3:],
        }

    def _with_gradient(self, data: Tensors) -> dict[str, Any]:
        own = self.compute(data)
        return self.signatures["compute_uq_gamma_only"](data) | {
            "dsigma_dr": -own["total_f"],
            "dsigma_dr_pair": -own["z_pair_f"],
            "virial_sigma": -own["virial"],
        }
