"""Custom trackers: got10k and pytracking classes, TraX programs, and classes defined in a notebook."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import api
from kit.base.errors import InputError
from kit.runner.method_spec import expand_sweep, format_spec, parse_spec
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.boards import write_file_tree
from tests.support.commands import build_tracker_argument, run_kit
from tests.support.data import MIB, make_sequence

PIL_TRACKER = """
import numpy as np
from got10k.trackers import Tracker

class Redness(Tracker):
    def __init__(self):
        super().__init__("Redness")
    def init(self, image, box):
        self.box = box
    def update(self, image):
        x, y, w, h = self.box
        red = np.asarray(image.crop((x, y, x + w, y + h)))[..., 0].mean()
        self.box = np.array([x + red / 100, y, w, image.size[1] / 3])
        return self.box
"""
PYTRACKING_TRACKER = """
class Base:
    def __init__(self, params):
        self.params = params
class Steps(Base):
    def initialize(self, image, info):
        self.box = info["init_bbox"]
    def track(self, image, info=None):
        self.box[0] += self.params.step * self.params.get("times", 1)
        return {"target_bbox": self.box, "object_presence_score": float(image[0, 0, 0])}
"""
REFERENCE_SERVER = """
import os, sys, trax
region, image = sys.argv[1:]
with trax.Server([region], [image]) as server:
    while (request := server.wait()).type != "quit":
        frame = request.image["color"]
        confidence = os.path.getsize(frame.path()) > 0 if image == "path" else int(frame.array()[0, 0, 0])
        if request.objects:
            initial_region = request.objects[0][0]
        server.status([(initial_region, {"confidence": float(confidence)})])
"""


@pytest.fixture(autouse=True)
def sequence():
    return open_verified_dataset(make_sequence("clip"), "tracking").sequences[0]


def run_and_load_trace(*trackers, **options):
    bundle = api.run_trackers("clip", trackers, options=api.Options(**options))
    assert {run.status for run in bundle.record.runs} == {"ok"}, [run.failure for run in bundle.record.runs]
    return bundle.record.runs[0], bundle.trace(bundle.record.runs[0])


def read_first_update_red_value(sequence):
    return cv2.imread(sequence.frames[1])[0, 0, 2]


@pytest.mark.parametrize("spec", ["got10k.trackers:IdentityTracker", "redness.py:Redness"])
def test_got10k_tracker_returns_the_same_boxes_as_in_got10k(sequence, spec):
    trackers = pytest.importorskip("got10k.trackers", reason="needs `make peers`")
    Path("redness.py").write_text(PIL_TRACKER)
    exec(PIL_TRACKER, classes := {"IdentityTracker": trackers.IdentityTracker})
    expected_boxes, _ = classes[spec.partition(":")[2]]().track(
        sequence.frames, np.loadtxt("clip/groundtruth_rect.txt", delimiter=",")[0]
    )
    np.testing.assert_allclose(
        extract_trace_boxes(run_and_load_trace(spec)[1]) + np.array([1, 1, 0, 0]), expected_boxes, atol=1e-9
    )


@pytest.mark.parametrize("parameters", ["step=1", "params=settings.py,times=2"])
def test_pytracking_class_receives_rgb_frames_and_its_parameters(sequence, parameters):
    settings = "class P:\n  step, get = 0.5, lambda *a: getattr(*a)\nparameters = P"
    write_file_tree(".", {"custom/tracking.py": PYTRACKING_TRACKER, "settings.py": settings})
    _, trace = run_and_load_trace(f"custom.tracking:Steps:{parameters}")
    np.testing.assert_allclose(extract_trace_boxes(trace), sequence.truth)
    assert trace.extra["confidence"][1] == read_first_update_red_value(sequence)


@pytest.fixture
def compiled_program():
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    subprocess.run(["g++", "-static", "-o", "echo", Path(__file__).with_name("echo_tracker.cpp")], check=True)


def test_compiled_program_records_boxes_cpu_time_and_peak_memory(sequence, compiled_program):
    run, trace = run_and_load_trace("trax:./echo")
    np.testing.assert_allclose(extract_trace_boxes(trace), sequence.truth)
    assert run.key.method == "echo"
    assert run.peak_memory_bytes - run.baseline_memory_bytes > 95 * MIB
    assert np.mean(trace.timings["cpu_ns"][1:]) > 4e6
    assert trace.extra["confidence"][1] == 0.5


def test_trax_program_runs_in_the_arm64_image(engine, sequence):
    """The program is written in Python, because the test has no cross-compiler for arm64."""
    lines = [
        'print("@@TRAX:hello", flush=True)',
        "import sys",
        "for line in sys.stdin:",
        '  print("@@TRAX:state 3,4,5,6", flush=True)',
    ]
    write_file_tree("custom", {"program.py": "\n".join(lines)})
    _, trace = run_and_load_trace('trax:command="python3 custom/program.py"', docker="arm64")
    assert extract_trace_boxes(trace)[-1].tolist() == [2, 3, 5, 6]


@pytest.mark.amd64_only
@pytest.mark.parametrize(("region", "image"), [("rectangle", "path"), ("polygon", "memory"), ("mask", "path")])
def test_reference_trax_server_is_supported(sequence, region, image):
    pytest.importorskip("trax", reason="needs `make peers`")
    Path("server.py").write_text(REFERENCE_SERVER)
    _, trace = run_and_load_trace(f'trax:command="{sys.executable} server.py {region} {image}"')
    np.testing.assert_allclose(extract_trace_boxes(trace)[-1], sequence.truth[0])
    assert trace.extra["confidence"][1] == (read_first_update_red_value(sequence) if image == "memory" else 1)


def test_failed_or_missing_trax_program_is_reported():
    assert "ended with code 1" in run_kit("run", "clip", "-t", "trax:false", expected_exit_code=1).stdout
    assert "not a program" in run_kit("run", "clip", "-t", "trax:./absent", expected_exit_code=2).stderr


@pytest.mark.parametrize("backend_options", [{"docker": "amd64"}, {"on": ["virtual-pi"]}])
def test_tracker_requirements_are_installed_in_the_image_and_recorded(virtual_pi, backend_options):
    source = "from ujson import loads\nclass Custom:\n  init, update = print, lambda *_: (loads('[1,2,3,4]'), 0.7)"
    write_file_tree("custom", {"custom.py": source, "requirements.txt": "ujson==5.10.0\n"})
    bundle = api.run_trackers(
        "clip",
        "custom/custom.py:Custom",
        options=api.Options(requirements="custom/requirements.txt", **backend_options),
    )
    trace = bundle.trace(bundle.record.runs[0])
    assert (extract_trace_boxes(trace)[-1].tolist(), trace.extra["confidence"][-1]) == ([1, 2, 3, 4], 0.7)
    assert bundle.record.software.packages["ujson"] == "5.10.0"


def test_api_runs_and_analyses_a_class_without_a_source_file(sequence):
    step = 1

    class NotebookTracker:
        def init(self, frame, box):
            self.box = list(box)

        def update(self, frame):
            self.box[0] += step
            return self.box

    bundle = api.run_trackers("clip", [NotebookTracker, "mosse"], options=api.Options(out="b"))
    assert api.rows(bundle)[0]["jaccard"] == 1
    assert api.recommend("b", min_fps=1, max_memory="1G").choice == "NotebookTracker"
    assert api.diff(bundle, "b", exact=True)["passed"]
    assert "Choose NotebookTracker" in api.report(bundle, "site").read_text()
    assert all(
        len(repr(result)) < 400 for result in (bundle, bundle.record, api.summarise(bundle), api.recommend(bundle))
    )
    with pytest.raises(InputError, match="not an instance"):
        api.run_trackers("clip", [NotebookTracker()])


def test_list_parameters_expand_to_sweeps_and_methods_accept_labels():
    bundle = api.run_trackers(
        "clip",
        ["kcf:sigma=[0.1, 0.3]", "custom=kcf:sigma=[0.2,0.4]", f"text={build_tracker_argument('Still')}:at='x,y'"],
    )
    methods = {method.label: method.parameters for method in bundle.record.methods}
    assert list(methods) == ["kcf:sigma=0.1", "kcf:sigma=0.3", "custom 0.2", "custom 0.4", "text"]
    assert methods["custom 0.4"]["sigma"] == 0.4
    assert {run.status for run in bundle.record.runs} == {"ok"}
    with pytest.raises(InputError, match="over the limit"):
        expand_sweep("kcf:" + ",".join(f"p{number}=[1,2,3,4]" for number in range(30)))


@given(
    st.dictionaries(
        st.from_regex("[a-z]{1,4}", fullmatch=True),
        st.text("a0,= []:.'e", max_size=6) | st.integers(-9, 9) | st.booleans(),
    )
)
def test_parameters_round_trip_through_a_spec(parameters):
    name, parsed_parameters = parse_spec(format_spec("file.py:Class", parameters))
    assert (name, {key: repr(value) for key, value in parsed_parameters.items()}) == (
        "file.py:Class",
        {key: repr(value) for key, value in parameters.items()},
    )
