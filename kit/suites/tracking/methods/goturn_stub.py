"""A stand-in for GOTURN: the real network's shapes with zero weights, which need the same memory once loaded.

This module encodes the protobuf itself, so that the weights can be holes in a sparse file. The protobuf library would
hold all the weights in memory, and a Raspberry Pi 3 has too little memory for that.
"""

import math
import os
import struct
from pathlib import Path

from kit.base.errors import InputError
from kit.base.files import read_text, write_atomically
from kit.base.output_directory import lock_directory
from kit.data.data_directory import get_data_directory

MODEL_NAME = "goturn"
PROBE_FRAME_COUNT = 3  # The length of a run with the stand-in. GOTURN's memory peaks in the first update.
INPUT_SIZE_PX = 227
# AlexNet's convolutions: outputs, inputs per group, kernel, stride, padding, groups, and what follows the ReLU.
CONVOLUTIONS = (
    (96, 3, 11, 4, 0, 1, ("pool", "norm")),
    (256, 48, 5, 1, 2, 2, ("pool", "norm")),
    (384, 256, 3, 1, 1, 1, ()),
    (384, 192, 3, 1, 1, 2, ()),
    (256, 192, 3, 1, 1, 2, ("pool",)),
)
FULLY_CONNECTED = ((4096, 18432), (4096, 4096), (4, 4096))
OUTPUT_SCALE = 10
_STAGES = {
    "pool": ("Pooling", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }"),
    "norm": ("LRN", "lrn_param { local_size: 5 alpha: 0.0001 beta: 0.75 }"),
}
# Field numbers in Caffe's protocol buffers.
NET_LAYER, LAYER_NAME, LAYER_BLOBS, BLOB_DATA, BLOB_SHAPE, SHAPE_DIMENSIONS = 100, 1, 7, 5, 7, 1
# Bytes to write, or a count of zeros to leave as a hole in the file.
SparseChunks = list[bytes | int]


def _build_prototxt() -> tuple[str, dict[str, tuple[int, ...]]]:
    """Return the network's prototxt, and the shape of the weights by layer name."""
    lines = [
        f'input: "data{tower}" ' + " ".join(f"input_dim: {size}" for size in (1, 3, INPUT_SIZE_PX, INPUT_SIZE_PX))
        for tower in (1, 2)
    ]
    shapes: dict[str, tuple[int, ...]] = {}

    def add_layer(
        name: str, layer_type: str, bottoms: list[str], settings: str = "", overwrites_input: bool = False
    ) -> str:
        top = bottoms[0] if overwrites_input else name
        inputs = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
        lines.append(f'layer {{ name: "{name}" type: "{layer_type}" {inputs} top: "{top}" {settings} }}')
        return top

    tower_outputs = []
    for tower in (1, 2):
        top = f"data{tower}"
        for index, (outputs, inputs, kernel, stride, pad, groups, stages) in enumerate(CONVOLUTIONS, start=1):
            settings = f"num_output: {outputs} kernel_size: {kernel} stride: {stride} pad: {pad} group: {groups}"
            top = add_layer(f"conv{tower}{index}", "Convolution", [top], f"convolution_param {{ {settings} }}")
            shapes[top] = (outputs, inputs, kernel, kernel)
            add_layer(f"relu{tower}{index}", "ReLU", [top], overwrites_input=True)
            for stage in stages:
                top = add_layer(f"{stage}{tower}{index}", _STAGES[stage][0], [top], _STAGES[stage][1])
        tower_outputs.append(top)
    top = add_layer("concat", "Concat", tower_outputs)
    for index, shape in enumerate(FULLY_CONNECTED, start=6):
        top = add_layer(f"fc{index}", "InnerProduct", [top], f"inner_product_param {{ num_output: {shape[0]} }}")
        shapes[top] = shape
        if shape != FULLY_CONNECTED[-1]:
            add_layer(f"relu{index}", "ReLU", [top], overwrites_input=True)
    add_layer("scale", "Power", [top], f"power_param {{ power: 1 scale: {OUTPUT_SCALE} shift: 0 }}")
    return "\n".join(lines) + "\n", shapes


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)


def _encode_field(number: int, chunks: SparseChunks) -> SparseChunks:
    length = sum(chunk if isinstance(chunk, int) else len(chunk) for chunk in chunks)
    return [_encode_varint(number << 3 | 2) + _encode_varint(length), *chunks]


def _encode_blob(shape: tuple[int, ...], data: bytes | None = None) -> SparseChunks:
    dimensions = _encode_field(BLOB_SHAPE, _encode_field(SHAPE_DIMENSIONS, [b"".join(map(_encode_varint, shape))]))
    return _encode_field(LAYER_BLOBS, _encode_field(BLOB_DATA, [data or 4 * math.prod(shape)]) + dimensions)


def reject_2016_network(directory: Path) -> None:
    prototxt = directory / "goturn.prototxt"
    if prototxt.exists() and "MemoryData" in read_text(prototxt):
        raise InputError(
            f"{prototxt} is the 2016 network, whose MemoryData input OpenCV does not support. Use the current prototxt."
        )


def ensure_stub_directory() -> Path:
    """Return the directory of the stand-in model, after writing the model if it is missing."""
    directory = get_data_directory() / "goturn-stand-in"
    prototxt, shapes = _build_prototxt()
    # The last bias predicts that the target has not moved, because an empty box would make the next update fail.
    stationary_bias = struct.pack(
        "<4f", *(INPUT_SIZE_PX * fraction / OUTPUT_SCALE for fraction in (0.25, 0.25, 0.75, 0.75))
    )
    chunks: SparseChunks = []
    for name, shape in shapes.items():
        bias = _encode_blob(shape[:1], stationary_bias if shape == FULLY_CONNECTED[-1] else None)
        chunks += _encode_field(NET_LAYER, _encode_field(LAYER_NAME, [name.encode()]) + _encode_blob(shape) + bias)
    with lock_directory(directory):
        if (directory / "goturn.prototxt").exists():
            return directory
        with (directory / "goturn.caffemodel").open("wb") as file:
            for chunk in chunks:
                if isinstance(chunk, int):
                    file.seek(chunk, 1)
                else:
                    file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
        # The prototxt is written last, because its presence marks the model as complete.
        write_atomically(directory / "goturn.prototxt", prototxt.encode())
    return directory
