"""Classes with the calling conventions of SiamFC and LightFC, compared with the loops of their own toolkits."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit import api
from kit.suites.tracking.methods import toolkit_adapters
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.boards import write_file_tree
from tests.support.data import make_sequence

FIRST_BOX = [21.0, 17.0, 24.0, 24.0]  # The coordinates are 1-based, as in the ground truth file.
TO_ONE_BASED = np.array([1, 1, 0, 0])
GOT10K_TRACKER = """
import cv2, numpy as np
from PIL import Image
{imports}

class Base:
    def track(self, img_files, box, visualize=False):
        raise NotImplementedError

class Custom(Base):
    def __init__(self, net_path=None, **kwargs):
        self.gain = kwargs.get("gain", 1)
    def init(self, img, box):
        self.box = np.array([box[0] - 1, box[1] - 1, box[2], box[3]], np.float32)
    def update(self, img):
        x, y = self.box[:2].astype(int)
        self.box[2] = 1 + np.ravel(np.asarray(img)[y + 5, x + 5])[0] * self.gain
        self.box[3] = 10 + isinstance(img, np.ndarray)
        return (self.box + [1, 1, 0, 0]).reshape({shape})
    def track(self, {files}, box, visualize=False):
        boxes = np.tile(box, (len({files}), 1))
        for index, path in enumerate({files}):
            img = {loader}
            if index == 0:
                self.init(img, box)
            else:
                boxes[index, :] = self.update(img)
        return boxes, np.zeros(len(boxes))
"""
RGB_LOADER = "cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)"
LIGHTFC_PROJECT = {
    "lib/test/utils/__init__.py": "class TrackerParams:\n    pass\n",
    "lib/test/tracker/base.py": "class Base:\n    def __init__(self, params):\n        self.params = params\n",
    "lib/test/parameter/light.py": """
from lib.test.utils import TrackerParams

def parameters(yaml_name: str, env_num: int):
    params = TrackerParams()
    params.step = {"slow": 1, "fast": 3}[yaml_name] + env_num
    return params
""",
    "lib/test/tracker/light.py": """
from lib.test.tracker.base import Base

class Light(Base):
    def __init__(self, params, dataset_name):
        super().__init__(params)
        assert (params.debug, params.visualization, dataset_name) == (0, False, "otb")
    def initialize(self, image, info: dict):
        self.state = info["init_bbox"]
        assert self.state == [21, 17, 24, 24]
    def track(self, image, info: dict = None):
        assert self.visdom is None and image.shape == (72, 96, 3)
        self.state = [self.state[0] + self.params.step, *self.state[1:]]
        return {"target_bbox": self.state}
""",
}


@pytest.fixture(autouse=True)
def frame_paths():
    return sorted(map(str, make_sequence("clip", file_name_format="{:04}.png").glob("img/*")))


def run_tracker(spec, protocol="ope"):
    bundle = api.run_trackers("clip", spec, protocol=protocol)
    (run,) = bundle.record.runs
    assert run.status == "ok", run.failure
    return extract_trace_boxes(bundle.trace(run)) + TO_ONE_BASED


def format_got10k_tracker(loader=RGB_LOADER, files="img_files", shape="4", imports=""):
    return GOT10K_TRACKER.format(loader=loader, files=files, shape=shape, imports=imports)


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"loader": "cv2.imread(path)"},
        {"loader": "Image.open(path)"},
        {"loader": "Image.open(path).convert('L')"},
        {"loader": "cv2.imread(path) / 255"},
        {"files": "frame_paths"},
        {"shape": "1, 4"},
    ],
    ids=str,
)
def test_got10k_tracker_returns_the_same_boxes_as_its_track_method(frame_paths, variant):
    Path("custom.py").write_text(format_got10k_tracker(**variant))
    expected_boxes, _ = runpy.run_path("custom.py")["Custom"](gain=0.5).track(frame_paths, np.array(FIRST_BOX))
    np.testing.assert_allclose(run_tracker("custom.py:Custom:gain=0.5"), expected_boxes)


def test_the_sample_image_is_not_recorded_as_a_dependency():
    Path("custom.py").write_text(format_got10k_tracker("Image.open(path)"))
    runs = [api.run_trackers("clip", "custom.py:Custom", options=api.Options(out="b")).record.runs for _ in range(2)]
    assert runs[0] == runs[1]


@pytest.mark.parametrize("spec", ["project/siam/siam.py:Custom", "siam.siam:Custom"])
@pytest.mark.parametrize("imports", ["from . import ops", "from siam import ops", "import siam.ops"])
def test_tracker_module_imports_from_a_package_of_the_same_name(frame_paths, spec, imports):
    files = {"siam/__init__.py": "", "siam/ops.py": "", "siam/siam.py": format_got10k_tracker(imports=imports)}
    write_file_tree("project" if "/" in spec else ".", files)
    exec(format_got10k_tracker(), namespace := {})
    np.testing.assert_allclose(run_tracker(spec), namespace["Custom"]().track(frame_paths, np.array(FIRST_BOX))[0])


@pytest.mark.parametrize(
    ("root", "name"), [(".", "lib.test.tracker.light:Light"), ("project", "project/lib/test/tracker/light.py:Light")]
)
def test_the_parameter_function_and_the_constructor_get_their_arguments(root, name):
    write_file_tree(root, LIGHTFC_PROJECT)
    boxes = run_tracker(f"{name}:params={root}/lib/test/parameter/light.py,yaml_name=fast,env_num=1,dataset_name=otb")
    np.testing.assert_allclose(boxes, [[21 + 4 * index, 17, 24, 24] for index in range(8)])


def test_a_missing_argument_of_the_parameter_function_is_named():
    write_file_tree(".", LIGHTFC_PROJECT)
    spec = "lib.test.tracker.light:Light:params=lib/test/parameter/light.py,yaml_name=fast,dataset_name=otb"
    assert "env_num=VALUE" in api.run_trackers("clip", spec).record.runs[0].failure.cause


def test_params_without_a_file_have_pytrackings_defaults():
    class Defaults:
        def __init__(self, params):
            params.set_default_values({"step": 1, "scale": 2})
            assert vars(params) == {"debug": 1, "visualization": False, "step": 5, "scale": 2}

        initialize = track = lambda self, image, info: None

    assert isinstance(
        toolkit_adapters.construct_tracker(Defaults, {"step": 5, "debug": 1}), toolkit_adapters.PytrackingAdapter
    )


def test_the_worker_of_a_built_in_tracker_imports_no_adapter_dependency():
    source = "import sys, kit.suites.tracking.workload; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout
    assert not [name for name in modules.split() if "trax" in name or "got10k" in name or name == "PIL"]
