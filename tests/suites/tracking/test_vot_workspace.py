"""Sequences and results as the VOT toolkit stores them in a workspace."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from kit import api
from kit.base.errors import InputError
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.interop.importer import import_results
from tests.support.boards import write_file_tree
from tests.support.commands import run_kit

BOX = "7,8,12,10"
FRAME_COUNT = 12
ONE_PASS_ROWS = ["1", *[BOX] * 11]
RESTART_ROWS = ["1", BOX, "2", "0", "0", "0", "0", "1", BOX, "2", "0", "0"]


def join_lines(lines):
    return "".join(f"{line}\n" for line in lines)


def write_images(pattern, numbers):
    for number in numbers:
        path = Path("data/puck", pattern % number)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.full((48, 96), number, np.uint8))


def get_frame_paths():
    (sequence,) = open_verified_dataset("data/puck", "tracking").sequences
    return list(map(Path, sequence.frames))


@pytest.mark.parametrize(
    ("properties", "expected_pattern", "other_pattern"),
    [
        ("channels.ir=ir/%08d.png", "ir/%08d.png", None),
        ("channels.depth = depth\\%08d.png\r\n", "depth/%08d.png", None),
        ('fps=30\rchannels.ir="ir/%08d.png"  # thermal\rname=puck', "ir/%08d.png", None),
        ("channels.color=rgb", "rgb/%08d.jpg", None),
        ("channels.ir=ir/%08d.png\nchannels.color=visible/v%d.jpg", "visible/v%d.jpg", "ir/%08d.png"),
        ("channels.ir=%04d_ir.png\nchannels.color=%04d_rgb.png", "%04d_rgb.png", "%04d_ir.png"),
        ("channels.color=all/%08d.jpg\nchannels.depth=all/%08d.png", "all/%08d.jpg", "all/%08d.png"),
        ("channels.ir=ir/%08d.png", "ir/%08d.png", "color/%08d.jpg"),
        ("channels.color=../frames/%08d.png", "color/%08d.png", None),
        ("channels.color=color/%08d.jpg", "color/%08d.png", None),
        ("channels.color=color/%08d.jpg", "%08d.jpg", None),
    ],
)
def test_sequence_file_selects_the_frames(properties, expected_pattern, other_pattern):
    write_file_tree("data/puck", {"sequence": properties, "groundtruth.txt": join_lines([BOX] * 3)})
    for pattern in filter(None, (expected_pattern, other_pattern)):
        write_images(pattern, (1, 2, 3))
    expected_paths = [Path("data/puck", expected_pattern % number).resolve() for number in (1, 2, 3)]
    assert get_frame_paths() == expected_paths
    run_kit("data", "lock", "data/puck")
    assert get_frame_paths() == expected_paths


def test_sequence_file_states_length_and_ground_truth():
    properties = "channels.ir=ir/%d.png\nlength=3\ngroundtruth=anno/boxes.txt\n"
    write_file_tree("data/puck", {"sequence": properties, "anno/boxes.txt": join_lines([BOX] * 3)})
    write_images("ir/%d.png", range(6))
    assert [path.name for path in get_frame_paths()] == ["1.png", "2.png", "3.png"]


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ("groundtruth=../boxes.txt", "groundtruth must name a file"),
        ("channels.ir=ir/%08d.png", "ir holds 0 images"),
        ("channels.ir=ir.mp4", "channels.ir must be a directory"),
    ],
)
def test_unusable_path_is_reported(properties, message):
    write_file_tree("data/puck", {"sequence": properties, "groundtruth.txt": join_lines([BOX] * 3)})
    with pytest.raises(InputError, match=message):
        get_frame_paths()


@pytest.mark.parametrize("empty_box", ["0,0,1,-1", "0,0,0,0", "-1,-1,-1,-1", "5,5,0,9"])
@pytest.mark.parametrize(
    ("truth_path", "other_files", "expected_jaccard"),
    [
        ("puck/groundtruth.txt", {}, 1),
        ("puck/groundtruth.txt", {"puck/absence.label": "0\n0\n0\n0\n"}, 1),
        ("anno/UAV123/puck.txt", {}, 1),
        ("puck/groundtruth.txt", {"puck/out_of_view.txt": "0,0,0,0"}, 0.75),
        ("puck/groundtruth_rect.txt", {}, 0.75),
    ],
)
def test_empty_box_follows_the_layouts_rule_for_an_absent_target(truth_path, other_files, expected_jaccard, empty_box):
    write_file_tree("data", {truth_path: join_lines([BOX, BOX, empty_box, BOX])} | other_files)
    write_file_tree("results", {"Alpha/puck.txt": join_lines([BOX] * 4)})
    import_results(Path("results"), "data", Path("bundle"))
    assert api.rows("bundle", scoring="paper")[0]["jaccard"] == pytest.approx(expected_jaccard)


def test_empty_polygon_is_an_absent_target():
    write_file_tree("data/puck", {"groundtruth.txt": "1,1,9,1,9,9,1,9\n0,0,0,0,0,0,0,0\n"})
    (sequence,) = open_verified_dataset("data", "tracking", with_frames=False).sequences
    assert np.isnan(sequence.truth[1]).all()
    assert np.isnan(sequence.outlines[1]).all()


def import_workspace(files, directory="workspace/results", protocol=None):
    write_file_tree("data/puck", {"groundtruth.txt": join_lines([BOX] * FRAME_COUNT)})
    write_file_tree("workspace/results", files)
    notes = import_results(Path(directory), "data", Path("bundle"), protocol=protocol)
    return api.load_bundle("bundle"), " ".join(notes)


VALUES = ["0.5", "0.01", "0.02", "", "", "", "", "0.5", "0.03", "0.04", "", ""]


@pytest.mark.parametrize(
    "text",
    [
        join_lines(VALUES),
        join_lines(VALUES).replace("\n", "\r\n"),
        join_lines(VALUES).replace(".", ","),
        join_lines(VALUES).rstrip(),
        join_lines([*VALUES, "", ""]),
        join_lines(value or '""' for value in VALUES),
    ],
)
def test_empty_lines_in_value_files_keep_the_frames_aligned(text):
    files = {".txt": join_lines(RESTART_ROWS), "_time.value": text, "_confidence.value": text}
    bundle, _ = import_workspace({f"Alpha/baseline/puck/puck_001{suffix}": body for suffix, body in files.items()})
    trace = bundle.trace(bundle.record.runs[0])
    expected = np.array([float(value or "nan") for value in VALUES])
    np.testing.assert_allclose(trace.extra["confidence"], expected)
    expected[7] = np.nan  # A restart is not an update.
    np.testing.assert_allclose(trace.timings["wall_ns"], expected * 1e9)


@pytest.mark.parametrize("values", [VALUES[:9], [*VALUES, "0.1"]])
def test_value_file_of_another_length_is_rejected(values):
    files = {".txt": join_lines(RESTART_ROWS), "_time.value": join_lines(values)}
    with pytest.raises(InputError, match=f"has {len(values)} times for 12 boxes"):
        import_workspace({f"Alpha/baseline/puck/puck_001{suffix}": text for suffix, text in files.items()})


WORKSPACE = {
    "Alpha/baseline/puck/puck_001.txt": join_lines(RESTART_ROWS),
    "Alpha/baseline/puck/puck_002.txt": join_lines(ONE_PASS_ROWS),
    "Alpha/realtime/puck/puck_001.txt": join_lines(RESTART_ROWS),
    "Alpha/unsupervised/puck/puck_001.txt": join_lines(ONE_PASS_ROWS),
    "Beta/baseline/puck/puck_001.txt": join_lines(ONE_PASS_ROWS),
    "Beta/unsupervised/puck/puck_001.txt": join_lines(ONE_PASS_ROWS),
}


@pytest.mark.parametrize("protocol", [None, "restart"])
@pytest.mark.parametrize("directory", ["workspace", "workspace/results"])
def test_workspace_imports_the_experiments_with_restarts(directory, protocol):
    _, notes = import_workspace(WORKSPACE, directory, protocol)
    assert {row["method"]: row["robustness"] for row in api.rows("bundle")} == {
        "Alpha": 1,
        "Alpha/realtime": 2,
        "Beta": 0,
    }
    assert "unsupervised" in notes


@pytest.mark.parametrize(
    ("directory", "protocol", "expected_protocol", "expected_labels"),
    [
        ("", "ope", "ope", {"Alpha", "Beta"}),
        ("Alpha", None, "restart", {"Alpha", "Alpha/realtime"}),
        ("Alpha/baseline", None, "restart", {"Alpha"}),
        ("Alpha/realtime", None, "restart", {"Alpha/realtime"}),
        ("Beta", "restart", "restart", {"Beta"}),
        ("Beta/unsupervised", None, "ope", {"Beta"}),
    ],
)
def test_methods_are_named_after_trackers_at_any_level(directory, protocol, expected_protocol, expected_labels):
    bundle, _ = import_workspace(WORKSPACE, f"workspace/results/{directory}", protocol)
    assert bundle.record.settings.protocol == expected_protocol
    assert {run.key.method for run in bundle.record.runs} == expected_labels


def test_redetection_experiment_is_skipped():
    files = {"longterm": ONE_PASS_ROWS, "redetection": ["1", *[BOX] * 199]}
    bundle, notes = import_workspace(
        {f"Alpha/{experiment}/puck/puck_001.txt": join_lines(rows) for experiment, rows in files.items()}
    )
    assert [run.key.method for run in bundle.record.runs] == ["Alpha"]
    assert "redetection" in notes


@pytest.mark.parametrize("file_name", ["puck.txt", "puck/puck_001.txt"])
def test_tracker_named_baseline_keeps_its_name(file_name):
    files = {f"got10k/{tracker}/{file_name}": join_lines(ONE_PASS_ROWS) for tracker in ("baseline", "custom")}
    bundle, _ = import_workspace(files, "workspace/results/got10k")
    assert {run.key.method for run in bundle.record.runs} == {"baseline", "custom"}
