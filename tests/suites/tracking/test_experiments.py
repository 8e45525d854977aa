import os
import re
import subprocess
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

from kit.api import Options, load_bundle, run_trackers, summarise
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT, build_kit_command, build_tracker_argument, read_csv_rows, run_kit
from tests.support.data import make_sequence, make_video

TRACKER_WITH_WEIGHTS = """
class T:
    def __init__(self, weights=None, other=None):
        self.x = weights and float(open(weights).read())
    def init(self, frame, box): pass
    def update(self, frame): return self.x or 0, 0, 5, 5
"""
requires_two_cores = pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="needs two cores")


def make_numbered_frames(frame_count):
    """Return `frame_count` frames, each with its index as its brightness."""
    return [np.full((48, 64, 3), index, np.uint8) for index in range(frame_count)]


def write_numbered_sequence(frame_count, frame_rate):
    write_file_tree("clip", {"groundtruth_rect.txt": "1,1,10,10\n" * frame_count, "sequence": f"fps={frame_rate}"})
    for index, frame in enumerate(make_numbered_frames(frame_count)):
        cv2.imwrite(f"clip/{index:03}.png", frame)
    return "clip"


def test_realtime_protocol_skips_frames_according_to_update_latency():
    """At 10 FPS and 230 ms per update, the tracker reads frames 1, 3, 5, 7, 10 and returns in frames 3, 5, 7, 10."""
    bundle = run_trackers(
        write_numbered_sequence(12, 10),
        [build_tracker_argument("Slow:sleep_ms=230"), build_tracker_argument("Slow")],
        protocol="realtime",
    )
    fast_run, slow_run = bundle.record.runs
    assert extract_trace_boxes(bundle.trace(fast_run))[:, 0].tolist() == list(range(12))
    assert extract_trace_boxes(bundle.trace(slow_run))[:, 0].tolist() == [0, 0, 0, 1, 1, 3, 3, 5, 5, 5, 7, 7]
    assert (fast_run.measures["missed_share"], slow_run.measures["missed_share"]) == (0, pytest.approx(6 / 11))


def test_scaled_runs_are_scored_at_full_size_and_can_be_recommended():
    run_kit("run", "-t", "medianflow", "-s", "scale", "--scale", 1, "--scale", 0.5, "--out", "out")
    full_size_row, half_size_row = read_csv_rows("out", "method")
    assert (half_size_row["method"], half_size_row["scale"]) == ("medianflow at 0.5x", "0.5")
    assert min(float(full_size_row["jaccard"]), float(half_size_row["jaccard"])) > 0.6
    assert "medianflow at 0.5x" in run_kit("recommend", "out", "--format", "csv").stdout
    run_kit("report", "out", "--out", "site")
    assert Path("site/figures/resolution.svg").exists()


@requires_two_cores
def test_each_thread_gets_one_pinned_core():
    bundle = run_trackers(
        make_sequence("clip"), [build_tracker_argument("ReportsAffinity")], options=Options(threads=(1, 2))
    )
    assert [extract_trace_boxes(bundle.trace(run))[-1, 2] for run in bundle.record.runs] == [1, 2]
    built_in_bundle = run_trackers("clip", ["kcf"], options=Options(threads=(1, 2)))
    assert [row.frame_rate_metric_name for row in summarise(built_in_bundle.record).methods] == ["fps", "wall_fps"]


@pytest.mark.parametrize(("protocol", "frame_counts"), [("sre", [30] * 12), ("tre", list(range(30, 19, -1)))])
def test_otb_protocols_create_runs_and_weight_scores_by_frame_count(protocol, frame_counts):
    bundle = run_trackers("demo", ["mosse"], ["scale"], protocol)
    assert [run.frames for run in bundle.record.runs] == frame_counts
    pooled_jaccard = np.average([run.measures["jaccard"] for run in bundle.record.runs], weights=frame_counts)
    assert summarise(bundle.record).methods[0].values["jaccard"] == pytest.approx(pooled_jaccard)
    run_kit("validate", bundle.path)


def test_min_memory_limit_suffices_and_15_mib_less_is_out_of_memory():
    make_sequence("clip")
    min_limit_mib = (
        summarise(run_trackers("clip", [build_tracker_argument("AllocatesBriefly")]).record)
        .methods[0]
        .min_memory_limit_bytes
        >> 20
    )
    statuses = [
        run_trackers("clip", [build_tracker_argument("AllocatesBriefly")], options=Options(memory=f"{limit_mib}M"))
        .record.runs[0]
        .status
        for limit_mib in (min_limit_mib, min_limit_mib - 15)
    ]
    assert statuses == ["ok", "out_of_memory"]


@pytest.mark.parametrize("in_docker", [False, True])
def test_documented_custom_tracker_example_runs(request, in_docker):
    page = (REPOSITORY_ROOT / "docs/own-tracker.md").read_text()
    tracker, program = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]
    Path("template.py").write_text(tracker)
    arguments = re.search(r"^kit (run .*template\.py.*)$", page, re.MULTILINE)[1].split()
    backend_arguments = ("--docker", request.getfixturevalue("engine").architecture) if in_docker else ()
    run_kit(*arguments, *backend_arguments, "--out", "out")
    method_row = summarise(load_bundle("out").record).methods[0]
    assert method_row.values["jaccard"] > 0.5
    assert list(method_row.method.files) == ["template.py"]
    if not in_docker:
        assert (
            "Template"
            in subprocess.run(
                [build_kit_command()[0], "-c", program], capture_output=True, text=True, check=True
            ).stdout
        )


@pytest.mark.parametrize("in_docker", [False, True])
def test_file_parameters_distinguish_methods_and_their_paths_are_redacted(request, in_docker, tmp_path):
    write_file_tree(".", {"code/custom.py": TRACKER_WITH_WEIGHTS, "alice/best.txt": "0", "bob/best.txt": "9"})
    options = Options(docker=request.getfixturevalue("engine").architecture if in_docker else None)
    specs = [f"code/custom.py:T:weights={directory}/best.txt,other={tmp_path}/bob" for directory in ("alice", "bob")]
    bundle = run_trackers(make_sequence("clip"), specs, options=options)
    assert sorted(extract_trace_boxes(bundle.trace(run))[-1, 0] for run in bundle.record.runs) == [0, 9]
    assert bundle.record.methods[0].spec == "custom.py:T:other=(path),weights=best.txt"
    assert "alice" not in (bundle.path / "bundle.json").read_text()


def test_sleeping_tracker_is_evaluated_by_wall_clock_time():
    run_kit("run", make_sequence("clip"), "-t", build_tracker_argument("Slow:sleep_ms=100"), "--out", "out")
    assert "below 30" in run_kit("recommend", "out", "--min-fps", 30, "--format", "csv", expected_exit_code=1).stdout


@pytest.mark.parametrize("in_docker", [False, True])
def test_entry_point_tracker_is_listed_and_runs(request, in_docker):
    files = {"plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1", "plugin/__init__.py": ""}
    files["plugin-1.dist-info/entry_points.txt"] = (
        "[tracker_kit.trackers]\nstay = plugin.code:Stay\nbroken = plugin.absent:X"
    )
    files["plugin/code.py"] = (
        "class Stay:\n def __init__(s, depth=3): pass\n def init(s, f, b): s.b = b\n def update(s, f): return True, s.b"
    )
    environment = os.environ | {"PYTHONPATH": str(write_file_tree("site", files).resolve())}
    backend_arguments = ("--docker", request.getfixturevalue("engine").architecture) if in_docker else ()
    run_kit("run", make_sequence("clip"), "-t", "stay", "--out", "out", *backend_arguments, env=environment)
    assert set(load_bundle("out").record.methods[0].files) == {"plugin/__init__.py", "plugin/code.py"}
    if not in_docker:
        list_output = run_kit("list", env=environment).stdout
        assert "depth=3" in list_output
        assert re.search(r"broken +no", list_output)


def test_live_plays_a_file_in_real_time_drops_late_frames_and_records_all_frames():
    make_video("clip.avi", make_numbered_frames(40), frame_rate=50)
    result = run_kit(
        "live",
        "clip.avi",
        "-t",
        build_tracker_argument("Slow:sleep_ms=70"),
        "--box",
        "1,1,10,10",
        "--record",
        "copy.avi",
    )
    table = np.loadtxt(result.stdout.splitlines()[1:], delimiter=",")
    dropped_count = int(re.search(r"In all: .* (\d+) of 39 frames dropped", result.stderr)[1])
    assert 20 < dropped_count == 39 - len(table) < 35
    assert table[:, 5].min() >= 70
    assert table[-1, 0] == 40
    assert "40 frames" in run_kit("data", "import", "copy.avi", "--box", "1,1,10,10", "--out", "again").stdout


def test_live_tracks_a_jpeg_stream_from_stdin():
    stream = b"".join(path.read_bytes() for path in sorted((make_sequence("clip", frame_count=6) / "img").iterdir()))
    result = subprocess.run(
        build_kit_command("live", "-", "-t", "lite", "--box", "20,16,24,24"),
        input=stream,
        capture_output=True,
        check=True,
    )
    frame_number, x, *_ = map(float, result.stdout.splitlines()[-1].split(b","))
    assert (frame_number, round(x)) == (6, 25)
    assert "cannot be read as video" in run_kit("live", "absent.mp4", "--box", "1,1,9,9", expected_exit_code=2).stderr


def test_overlay_video_draws_the_ground_truth_box(demo_bundle):
    run_kit("show", demo_bundle, "--video", "clip.avi", "-s", "scale")
    capture = cv2.VideoCapture("clip.avi")
    capture.set(cv2.CAP_PROP_POS_FRAMES, 29)
    frame = capture.read()[1]
    x, y, w, h = (3 * load_bundle(demo_bundle).truth["scale"][-1]).astype(int)
    assert np.median(frame[y + h, x : x + w].min(axis=1)) > 200
    assert not capture.read()[0]
    assert "Choose it with -s" in run_kit("show", demo_bundle, "--video", "other.avi", expected_exit_code=2).stderr
