"""From a schedule to an ONNX graph, through tf2onnx. `backends.onnx.converter` runs this in a
process of its own."""

import onnx
import tensorflow as tf
from tf2onnx.tfonnx import process_tf_graph

from tensorpotential.backends.tf.onnx_graph import INPUTS, OnnxGraph
from tensorpotential.formats.onnx_file import OPSET, SIGNATURE
from tensorpotential.program.schedule import Schedule


def convert(schedule: Schedule, precision: str) -> bytes:
    """The converter's usual entry points go on after an error, and spend minutes on optimizations
    that a runtime makes anyway."""
    function = tf.function(OnnxGraph(schedule, precision).compute, INPUTS, autograph=False)
    concrete = function.get_concrete_function()
    inputs = {x.name: spec.name for x, spec in zip(concrete.inputs, INPUTS, strict=True)}
    outputs = {x.name: name for name, x in concrete.structured_outputs.items()}
    graph = process_tf_graph(
        concrete.graph,
        continue_on_error=False,
        opset=OPSET,
        input_names=list(inputs),
        output_names=sorted(outputs, key=lambda x: list(SIGNATURE).index(outputs[x])),
        tensors_to_rename=inputs | outputs,
    )
    model = graph.make_model("A GRACE interatomic potential", graph_name="grace")
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    for value in [*model.graph.input, *model.graph.output]:
        kind = value.type.tensor_type.elem_type
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, SIGNATURE[value.name]))
    onnx.checker.check_model(model)  # also that every operator is a standard one
    return model.SerializeToString()
