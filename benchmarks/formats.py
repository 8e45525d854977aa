"""Times each reader and scorer on generated input, at 10% and 100% of the size of the public dataset."""

import json
import struct
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import print_result
from kit import api
from kit.data.sequence import Dataset
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.data.labels.annotations import ReaderHints
from kit.suites.tracking.data.labels.formats import read_annotations
from kit.suites.tracking.interop.importer import import_results

BOX_ROW = "10,20,30,40\n"
MAX_TIME_RATIO = 13  # for ten times the input, with room for noise
# For each layout: the sequence count, the mean frame count, and templates for a ground truth file's path and row.
LAYOUTS = {
    "TrackingNet's test set": (511, 440, "anno/{}.txt", BOX_ROW),
    "VisDrone": (132, 830, "annotations/{}.txt", BOX_ROW),
    "UAVDT": (50, 740, "anno/{}_gt.txt", BOX_ROW),
    "UAV123": (123, 915, "anno/UAV123/{}.txt", BOX_ROW),
    "TC128": (129, 430, "{0}/{0}_gt.txt", BOX_ROW),
    "NfS": (100, 3830, "{0}/30/{0}.txt", '0 10 20 40 60 {n} 0 0 0 "a"\n'),
    "TLP": (50, 13_500, "{}/groundtruth_rect.txt", "{n},10,20,30,40,0\n"),
    "VOT2020's masks": (60, 330, "{}/groundtruth.txt", "m10,20,60,100" + ",10,50" * 100 + "\n"),
}
LABELLED_FRAME_COUNT = 20_000
Workload = Callable[[], object]


def _write_file(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _make_truth_loader(directory: Path) -> Workload:
    return lambda: open_verified_dataset(directory, "tracking", with_frames=False)


def _make_layout_benchmark(name: str) -> Callable[[Path, float], Workload]:
    def prepare(directory: Path, fraction: float) -> Workload:
        sequence_count, frame_count, path_template, row_template = LAYOUTS[name]
        text = "".join(row_template.format(n=index + 1) for index in range(frame_count))
        for index in range(round(sequence_count * fraction)):
            _write_file(directory / path_template.format(f"s{index}"), text)
            if name == "TC128":
                _write_file(directory / f"s{index}/s{index}_frames.txt", f"1,{frame_count}")
        return _make_truth_loader(directory)

    return prepare


def _prepare_anti_uav(directory: Path, fraction: float) -> Workload:
    for index in range(round(410 * fraction)):
        _write_file(
            directory / f"s{index}/IR_label.json", json.dumps({"exist": [1] * 1070, "gt_rect": [[1, 2, 3, 4]] * 1070})
        )
    return _make_truth_loader(directory)


def _prepare_davis(directory: Path, fraction: float) -> Workload:
    mask = cv2.imencode(".png", cv2.circle(np.zeros((480, 854, 3), np.uint8), (400, 200), 90, (0, 0, 128), -1))[1]
    for index in range(round(3455 * fraction)):
        _write_file(directory / f"Annotations/480p/s{index // 70}/{index % 70:05}.png", mask.tobytes())
    return _make_truth_loader(directory)


def _make_label_benchmark(tool: str) -> Callable[[Path, float], Workload]:
    def prepare(directory: Path, fraction: float) -> Workload:
        frame_indices = range(round(LABELLED_FRAME_COUNT * fraction))
        path = directory / "labels.json"
        if tool == "YOLO":
            for index in frame_indices:
                _write_file((path := directory) / f"{index:06}.txt", "0 0.5 0.5 0.1 0.1\n")
        elif tool == "DarkLabel":
            _write_file(path := directory / "labels.txt", "".join(f"{index},a,0,{BOX_ROW}" for index in frame_indices))
        elif tool == "COCO":
            images = [{"id": index, "file_name": f"{index}.jpg"} for index in frame_indices]
            boxes = [{"image_id": index, "bbox": [1, 2, 3, 4]} for index in frame_indices]
            _write_file(path, json.dumps({"images": images, "annotations": boxes}))
        else:
            keyframes = [
                {"frame": index + 1, "enabled": True, "x": 1, "y": 2, "width": 3, "height": 4}
                for index in frame_indices[::5]
            ]
            _write_file(
                path,
                json.dumps(
                    [
                        {
                            "annotations": [
                                {"result": [{"value": {"framesCount": len(frame_indices), "sequence": keyframes}}]}
                            ]
                        }
                    ]
                ),
            )
        return lambda: read_annotations(path, ReaderHints(origin=0))

    return prepare


def _make_result_benchmark(
    extension: str, scoring: str, sequence_count: int, frame_count: int
) -> Callable[[Path, float], Workload]:
    def prepare(directory: Path, fraction: float) -> Workload:
        for name in (f"s{index}" for index in range(round(sequence_count * fraction))):
            is_rotated = scoring == "vot"
            _write_file(
                directory / f"data/{name}/groundtruth.txt",
                ("10,20,40,25,38,60,8,55\n" if is_rotated else BOX_ROW) * frame_count,
            )
            if extension == "bin":
                regions = struct.pack("<B4f", 1, 11, 20, 30, 40) * frame_count
                _write_file(
                    directory / f"results/t/{name}/{name}_001.bin", struct.pack("<hI", 1, frame_count) + regions
                )
            elif extension == "mat":
                import scipy.io

                (directory / "results").mkdir(exist_ok=True)
                scipy.io.savemat(
                    directory / f"results/{name}_t.mat",
                    {"results": {"res": np.tile([11.0, 20, 30, 40], (frame_count, 1))}},
                )
            else:
                fragment = "1\n" + BOX_ROW * 114 + "2\n" + "0\n" * 4 if is_rotated else BOX_ROW * 120
                _write_file(directory / f"results/t/{name}/{name}_001.txt", fragment * (frame_count // 120))

        def import_and_score() -> None:
            import_results(directory / "results", str(directory / "data"), directory / "bundle")
            api.rows(directory / "bundle", scoring=scoring)

        return import_and_score

    return prepare


def measure_formats(_dataset: Dataset, scratch: Path) -> None:
    benchmarks = {f"The truth of {name}": _make_layout_benchmark(name) for name in LAYOUTS}
    benchmarks |= {"The truth of Anti-UAV410": _prepare_anti_uav, "The masks of DAVIS 2016": _prepare_davis}
    benchmarks |= {
        f"{tool}, {LABELLED_FRAME_COUNT:,} frames": _make_label_benchmark(tool)
        for tool in ("COCO", "YOLO", "Label Studio", "DarkLabel")
    }
    benchmarks |= {
        "Restarts and EAO, VOT2015's size": _make_result_benchmark("txt", "vot", 60, 360),
        "Binary results and F-score, VOT-LT's size": _make_result_benchmark("bin", "long-term", 50, 4300),
        "MATLAB results, OTB-100's size": _make_result_benchmark("mat", "otb", 100, 590),
        "Normalised precision, LaSOT's test size": _make_result_benchmark("txt", "lasot", 280, 2400),
        "AO and SR, GOT-10k's test size": _make_result_benchmark("txt", "got10k", 180, 120),
    }
    for index, (name, prepare) in enumerate(benchmarks.items()):
        durations_s = []
        for fraction in (0.1, 1):
            run_workload = prepare(scratch / f"{index}-{fraction}", fraction)
            start_time = time.process_time()
            run_workload()
            durations_s.append(time.process_time() - start_time)
        time_ratio = durations_s[1] / durations_s[0]
        print_result(
            name,
            f"{durations_s[0]:.2f} s, {durations_s[1]:.2f} s: {time_ratio:.1f}x",
            "about 10x",
            time_ratio <= MAX_TIME_RATIO,
        )
