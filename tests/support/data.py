"""Builders of small synthetic sequences and bundles."""

import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from kit.base.files import compute_digest
from kit.bundle.reader import open_bundle
from kit.bundle.records import Bundle, Conditions, DatasetRecord, Failure, RunKey, SequenceRecord, Settings
from kit.bundle.trace import Trace
from kit.bundle.writer import open_bundle_writer
from kit.runner.method_spec import create_method
from kit.runner.scoring import build_scored_run
from kit.runner.suite_interface import ScoringContext
from kit.suites.tracking.data.box_parser import parse_boxes, read_box_table
from kit.suites.tracking.suite import build_tracking_suite
from kit.system.machine import Machine
from kit.system.software import Software, parse_opencv_build

MIB = 2**20


def make_sequence(
    directory, frame_count=8, box=(20, 16, 24, 24), first_frame_number=1, file_name_format="{:04}.jpg", seed=0
):
    """Write a sequence in the OTB layout, in which a textured square moves one pixel per frame."""
    directory = Path(directory)
    random = np.random.default_rng(seed)
    (directory / "img").mkdir(parents=True)
    x, y, w, h = box
    background = cv2.GaussianBlur(random.integers(0, 255, (72, 96, 3), dtype=np.uint8), (0, 0), 3)
    target = cv2.resize(random.integers(0, 255, (6, 6, 3), dtype=np.uint8), (w, h))
    for index in range(frame_count):
        image = background.copy()
        image[y : y + h, x + index % 40 : x + index % 40 + w] = target
        cv2.imwrite(str(directory / "img" / file_name_format.format(first_frame_number + index)), image)
    (directory / "groundtruth_rect.txt").write_text(
        "".join(f"{x + i % 40 + 1},{y + 1},{w},{h}\n" for i in range(frame_count))
    )
    return directory


DESKTOP_MACHINE = Machine(
    architecture="amd64",
    emulated=False,
    emulated_cpu=None,
    cpu_model="Made-up CPU",
    cpu_count=4,
    memory_bytes=2**33,
    memory_cgroup=True,
    board=None,
    governor=None,
    page_size_bytes=4096,
    word_size_bits=64,
    kernel="6.1",
    os="Debian",
)
ARM_MACHINE = replace(DESKTOP_MACHINE, architecture="arm64", cpu_model="Cortex-A53")
SOFTWARE = Software(
    kit_version="0",
    kit_digest="0" * 64,
    python="3.11",
    packages={},
    opencv=parse_opencv_build("4.14.0", "", "", is_wheel=True),
)
SETTINGS = Settings(
    protocol="ope", memory_budget_bytes=862 * MIB, swap_bytes=0, timeout_s=120.0, jobs=1, repeat=1, seed=0, options={}
)
UNDISTURBED_CONDITIONS = Conditions(
    max_temperature_c=None, min_clock_hz=None, throttling=None, swapped_bytes=None, other_load=None, disturbances=[]
)
FRAME_COUNT = 11


def make_bundle(
    path,
    overlaps,
    fps=None,
    memory_mib=None,
    failed_runs=None,
    disturbed_methods=(),
    sequence_names=None,
    repeat=1,
    decode_ms=0,
    **header,
):
    """Write a synthetic bundle to `path`, and return it opened.

    `overlaps` maps each method to one value per sequence: the Jaccard index after the first frame, or a list with one
    per repeat. `fps` and `memory_mib` are keyed by method or by (method, sequence). A frame rate may be a list with one
    value per frame.
    """
    sequence_names = sequence_names or [f"s{index:02}" for index in range(max(map(len, overlaps.values())))]
    truth = np.tile([0.0, 0, 100, 100], (FRAME_COUNT, 1))
    suite = build_tracking_suite("ope")
    sequences = {
        name: SequenceRecord(
            name=name,
            frames=FRAME_COUNT,
            first_frame=1,
            starts=[0],
            origin=1,
            frame_rate=30.0,
            attributes=["OCC"],
            frames_digest=compute_digest(name.encode()),
            truth_digest=compute_digest(name.encode()),
        )
        for name in sequence_names
    }
    record = Bundle(
        format_version=3,
        suite="tracking",
        created_at="",
        machine=DESKTOP_MACHINE,
        software=SOFTWARE,
        data=DatasetRecord(
            name="made-up", rendered=True, credit=None, pinning="none", sequences=list(sequences.values())
        ),
        settings=replace(SETTINGS, repeat=repeat),
        methods=[create_method(label, {}, "built_in", "OpenCV") for label in overlaps],
    )
    record = replace(record, **header)

    def get_run_value(values, label, name, default):
        return (values or {}).get((label, name), (values or {}).get(label, default))

    with open_bundle_writer(Path(path)) as writer:
        writer.begin(record, dict.fromkeys(sequence_names, truth))
        for method, (label, values) in zip(record.methods, overlaps.items(), strict=True):
            for name, value in zip(sequence_names, values, strict=False):
                for repeat_index, overlap in enumerate(np.broadcast_to(value, repeat)):
                    boxes = truth.copy()
                    boxes[1:, 2] *= overlap
                    durations_ns = 1e9 / np.broadcast_to(get_run_value(fps, label, name, 100), FRAME_COUNT)
                    trace = Trace(
                        output=dict(zip("xywh", boxes.T, strict=True)),
                        timings=dict.fromkeys(suite.timing_columns, durations_ns)
                        | {"decode_ns": np.full(FRAME_COUNT, decode_ms * 1e6)},
                    )
                    context = ScoringContext(truth=truth, method=method, sequence=sequences[name], settings=SETTINGS)
                    run = replace(
                        build_scored_run(suite, RunKey(label, name, 0, repeat_index), trace, trace.encode(), context),
                        peak_memory_bytes=get_run_value(memory_mib, label, name, 50) * MIB,
                        conditions=replace(
                            UNDISTURBED_CONDITIONS, disturbances=["throttled"] * (label in disturbed_methods)
                        ),
                    )
                    if status := (failed_runs or {}).get((label, name)):
                        failure = Failure(phase="update", frame=2, cause="made up", evidence="none")
                        run = replace(run, status=status, failure=failure)
                    writer.add_run(run, trace.encode())
    return open_bundle(Path(path))


def make_video(path, frames, frame_rate=30):
    frames = list(frames)
    codec = cv2.VideoWriter.fourcc(*("mp4v" if str(path).endswith(".mp4") else "MJPG"))
    writer = cv2.VideoWriter(str(path), codec, frame_rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def write_index_with_digest(bundle_directory, document):
    """Write `document` as bundle.json, with its digest recomputed as docs/bundles.md specifies."""
    fields = {name: value for name, value in document.items() if name != "digest"}
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    Path(bundle_directory, "bundle.json").write_text(json.dumps(fields | {"digest": digest}))


def read_boxes(path, polygons=False):
    return parse_boxes(read_box_table(Path(path)), polygons)
