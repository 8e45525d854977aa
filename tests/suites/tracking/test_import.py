from pathlib import Path

import cv2
import numpy as np
import pytest

from kit.api import run_trackers
from kit.suites.registry import open_verified_dataset
from tests.support.commands import run_kit
from tests.support.data import make_sequence, make_video

NAN_BOX = [np.nan] * 4
CVAT_DOCUMENT = """<annotations><version>1.1</version><track id="0" label="cat">
<box frame="1" xtl="21" ytl="16" xbr="45" ybr="40" outside="0"/>
<box frame="3" xtl="23" ytl="16" xbr="47" ybr="40" outside="0"/>
<box frame="4" xtl="23" ytl="16" xbr="47" ybr="40" outside="1"/></track></annotations>"""


@pytest.fixture
def image_directory():
    return make_sequence("source", frame_count=5) / "img"


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("b.csv", "Frame;X1;Y1;X2;Y2\r\n2;22,0;17;46;41\r\n4;24;17;48;41\r\n", ("--origin", 1, "--first-frame", 1)),
        ("b.csv", "frame,x,y,w,h\n0,,,,\n3,23,16,24,24\n1,21,16,24,24\n", ("--origin", 0, "--first-frame", 0)),
        ("b.csv", "image,x,y,w,h\nimg/0002.JPG,21,16,24,24\n0004.jpg,23,16,24,24\n", ("--origin", 0)),
        ("b.txt", "0,0,0,0\n21,16,24,24\nNaN\n23,16,24,24\nnan,nan,nan,nan\n", ("--origin", 0)),
        ("gt.txt", "2,7,22,17,24,24,1,1,1\n3,7,1,1,9,9,0,1,1\n4,7,24,17,24,24,1,1,1\n", ()),
        ("b.xml", CVAT_DOCUMENT, ()),
    ],
    ids=["spreadsheet", "unordered", "file names", "plain", "mot", "cvat"],
)
def test_every_format_gives_the_same_sparse_sequence(image_directory, name, text, options):
    Path(name).write_text(text)
    run_kit("data", "import", image_directory, "--boxes", name, "--out", "mon été", *options)
    dataset = open_verified_dataset("mon été", "tracking")
    np.testing.assert_array_equal(dataset.sequences[0].truth, [[21, 16, 24, 24], NAN_BOX, [23, 16, 24, 24], NAN_BOX])
    assert Path(dataset.sequences[0].frames[0]).read_bytes() == (image_directory / "0002.jpg").read_bytes()
    assert dataset.pinning == "lock"
    assert run_trackers("mon été", ["medianflow"]).record.runs[0].measures["scored_frames"] == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("20,16,24,24\n" * 5, (), "--origin 0"),
        ("frame,x,y,w,h\n1,20,16,24,24\n3,20,16,24,24\n", ("--origin", 0), "--first-frame 0 or 1"),
        ("20,16,24,24\n" * 4, ("--origin", 0), "4 rows for 5 frames"),
        ("50,30,80,60\n" * 5, ("--origin", 0), "looks like corners"),
        ("1,50,40,30,30,12\n2,51,40,30,30,12\n", ("--origin", 0), "found 6 values"),
        ("0.2,0.2,0.3,0.3\n" * 5, ("--origin", 0), "not as fractions"),
        ("frame,x,y,w,h\n0,20,16,24,24\n0,50,16,24,24\n", ("--origin", 0), "line 3: its frame has a box already"),
    ],
)
def test_ambiguous_or_invalid_boxes_are_rejected_without_output(image_directory, text, options, message):
    Path("boxes.csv").write_text(text)
    assert (
        message
        in run_kit(
            "data", "import", image_directory, "--boxes", "boxes.csv", "--out", "out", *options, expected_exit_code=2
        ).stderr
    )
    assert sorted(path.name for path in Path().iterdir()) == ["boxes.csv", "source"]


def test_several_targets_become_several_sequences(image_directory):
    Path("gt.txt").write_text(
        "".join(f"{frame},{target},22,17,24,24,1,1,1\n" for target in (1, 2) for frame in range(target, 5))
    )
    run_kit("data", "import", image_directory, "--boxes", "gt.txt", "--out", "street")
    assert {
        sequence.name: len(sequence.frames) for sequence in open_verified_dataset("street", "tracking").sequences
    } == {
        "street-1": 4,
        "street-2": 3,
    }


def test_differently_labelled_boxes_are_different_targets(image_directory):
    Path("b.csv").write_text(
        "image,label,x,y,w,h\n" + "".join(f"000{n}.jpg,{'car' if n < 3 else 'cat'},9,9,9,9\n" for n in range(1, 5))
    )
    assert (
        "out-cat: 2 frames"
        in run_kit("data", "import", image_directory, "--boxes", "b.csv", "--origin", 0, "--out", "out").stdout
    )


def test_video_with_only_a_first_box_has_speed_but_no_accuracy_measures(image_directory):
    make_video("clip.mp4", map(cv2.imread, sorted(map(str, image_directory.iterdir()))), frame_rate=12.5)
    run_kit("data", "import", "clip.mp4", "--box", "20,16,24,24", "--out", "clip")
    bundle = run_trackers("clip", ["kcf"])
    assert bundle.sequences["clip"].frame_rate == 12.5
    assert bundle.record.runs[0].measures["fps"] > 0
    assert "jaccard" not in bundle.record.runs[0].measures
    assert (
        "exists already"
        in run_kit("data", "import", "clip.mp4", "--box", "1,1,9,9", "--out", "clip", expected_exit_code=2).stderr
    )


def test_real_sequence_imported_from_mp4_and_spreadsheet_scores_like_the_original(real_data):
    original = open_verified_dataset(real_data / "otb", "tracking", ["Crossing"]).sequences[0]
    make_video("crossing.mp4", map(cv2.imread, original.frames))
    lines = [
        f"{index};" + ";".join(f"{value:.1f}".replace(".", ",") for value in box)
        for index, box in enumerate(original.truth, 1)
    ]
    Path("boxes.csv").write_bytes(
        "\r\n".join(["\ufeffCrossing;;;;", "Frame;Left;Top;Width;Height", *lines, ";;;;"]).encode()
    )
    run_kit("data", "import", "crossing.mp4", "--boxes", "boxes.csv", "--origin", 0, "--out", "crossing")
    np.testing.assert_array_equal(open_verified_dataset("crossing", "tracking").sequences[0].truth, original.truth)
    scores = [
        run_trackers(dataset, ["csrt"]).record.runs[0].measures["jaccard"]
        for dataset in ("crossing", real_data / "otb/Crossing")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
