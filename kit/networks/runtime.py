"""Loads ONNX models into onnxruntime, which is imported lazily and only in this module."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import cv2

# The ONNX fields that are needed to remove static shapes. Protobuf preserves all other fields as unknown fields.
# Each row is (message name, field name, field number, message type or None for raw bytes, whether it is repeated).
_ONNX_FIELDS = (
    ("Model", "graph", 7, "Graph", False),
    ("Graph", "input", 11, "Value", True),
    ("Graph", "output", 12, "Value", True),
    ("Graph", "value_info", 13, "Value", True),
    ("Value", "type", 2, "Type", False),
    ("Type", "tensor_type", 1, "Tensor", False),
    ("Tensor", "shape", 2, None, False),
)


def read_model(directory: str | os.PathLike[str], name: str) -> bytes:
    path = Path(directory, name)
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Give the directory to which `kit data fetch` wrote the model.")
    return path.read_bytes()


@cache
def _build_model_message_class() -> Any:
    """Build a minimal protobuf class for ONNX models. Installing the `onnx` package would replace a Pi's NumPy."""
    from google.protobuf import descriptor_pb2, message_factory

    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sizes.proto")
    messages = {name: file.message_type.add(name=name) for name in dict.fromkeys(row[0] for row in _ONNX_FIELDS)}
    for message, name, number, type_name, is_repeated in _ONNX_FIELDS:
        type_arguments = (
            {"type": field_proto.TYPE_MESSAGE, "type_name": type_name}
            if type_name
            else {"type": field_proto.TYPE_BYTES}
        )
        label = field_proto.LABEL_REPEATED if is_repeated else field_proto.LABEL_OPTIONAL
        messages[message].field.add(name=name, number=number, label=label, **type_arguments)
    return message_factory.GetMessages([file])["Model"]


def remove_static_shapes(model: bytes) -> bytes:
    """Return `model` without its declared tensor shapes, so that a convolutional network accepts any input size."""
    parsed = _build_model_message_class().FromString(model)
    for value in (*parsed.graph.input, *parsed.graph.output, *parsed.graph.value_info):
        value.type.tensor_type.ClearField("shape")
    return bytes(parsed.SerializeToString())


def open_session(model: bytes, thread_count: int | None = None) -> Any:
    """Return a CPU inference session for `model`. `thread_count` defaults to OpenCV's number of threads."""
    # Otherwise, importing onnxruntime stores a machine ID and sends telemetry over the network.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or max(cv2.getNumThreads(), 1)
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # An idle thread must not hold a core.
    options.log_severity_level = 3  # only errors
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
