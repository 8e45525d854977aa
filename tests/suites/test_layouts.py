import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.api import run_trackers
from kit.base.errors import InputError
from kit.base.images import read_image
from kit.suites.features.homography import project_points
from kit.suites.features.undistortion import UCSB_CAMERA
from kit.suites.registry import open_verified_dataset
from tests.support.commands import read_csv_rows, run_kit
from tests.support.data import make_sequence, read_boxes

coordinates = st.integers(0, 400_000).map(lambda hundredths: hundredths / 100)


@given(
    boxes=st.lists(st.tuples(coordinates, coordinates, coordinates, coordinates), min_size=1, max_size=5),
    dialect=st.sampled_from(
        [
            (",", "."),
            (", ", "."),
            ("\t", "."),
            (" ", "."),
            (";", "."),
            (";", ","),
            ("\t", ","),
            (" ", ","),
            ('","', ","),
        ]
    ),
    header_lines=st.sampled_from(
        [[], ["x{0}y{0}w{0}h"], ["Fußgänger in 2024", "", "Left{0}Top{0}Width{0}Height"], ["# my boxes"]]
    ),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_box_file_parses_in_any_delimiter_header_and_encoding(boxes, dialect, header_lines, line_end, encoding):
    separator, decimal_mark = dialect
    quote = '"' * ('"' in separator)
    lines = [quote + separator.join(f"{value:g}".replace(".", decimal_mark) for value in box) + quote for box in boxes]
    titles = [quote + line.format(separator) + quote if "{" in line else line for line in header_lines]
    Path("boxes.txt").write_bytes((line_end.join(titles + lines) + line_end).encode(encoding))
    np.testing.assert_array_equal(read_boxes(Path("boxes.txt")), boxes)


@pytest.mark.parametrize(
    "text",
    [
        "x1,y1,x2,y2\n10,20,40,60",
        "x0,y0,x1,y1\n10,20,40,60",
        "Height (px),Width (px),Y,X\n40,30,20,10",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na b.jpg,640,480,cat,10,20,40,60",
        ";x;y;;w;h\n;10;20;;30;40",
        "# x y w h\n10 20 30 40\n# the end",
        "x1,y1,x2,y2\npx,px,px,px\n10,20,40,60",
        "Boxes for my clip\n10,20,30,40",
        "cx,cy,w,h\n25,40,30,40",
        "# x1 y1 x2 y2\n10,20,40,60",
        "Format: xmin ymin xmax ymax\n10;20;40;60",
        "My boxes (x1, y1, x2, y2)\n10 20 40 60",
        "x,y,w,h,x2,y2\n10,20,30,40,40,60",
        "10, 20\t30 40,",
        ",,,\n10,20,30,40\n,,,\n",
    ],
)
def test_header_and_delimiter_variants_give_same_box(text):
    Path("boxes.txt").write_text(text)
    assert read_boxes(Path("boxes.txt")).tolist() == [[10, 20, 30, 40]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2,3,4\n1,5,2,5,3,5,4,5\n", "line 2: expected x, y, w, h but found 8"),
        (b"1,2,3,4\n1,2,3\n", "line 2: expected"),
        (b"1,2,3,4\n1,2,x,4\n", "line 2: 'x' is not"),
        (b"1,2,O,4\n1,2,3,4\n", "line 1: 'O' is not"),
        (b"10;20;30;40\n1,234;20;30;40\n", "line 2: '1,234' may have"),
        (b"x,y,w,h\n1,5,2,5,3,4\n", "line 2: its values do not match"),
        (b"x,y,w,h\n1,,3,4\n", "line 2: its values do not match"),
        (b"1;2,5;3;4\n1.023;2;3;4\n", "line 2: '1.023' may have"),
        (b"#DIV/0!,2,3,4\n1,2,3,4\n", "line 1: '#DIV/0!' is not"),
        (b"x,y,w,h,left\n1,2,3,4,9\n", "'x' and 'left' are synonyms with different values"),
        (b"x,y,w,h,x2,y2\n1,2,3,4,14,16\n1,2,5,4,14,16\n", "each box in two ways"),
        (b"x,y,w,h,angle\n1,2,3,4,0\n1,2,3,4,30\n", "line 3: its box is rotated"),
        (b"time,x,y,w,h\n0.2,1,2,3,4\n0.1,1,2,3,4\n", "line 3: its time is not after"),
        (b"links,oben,rechts,unten\n1,2,3,4\n", "names no complete box"),
    ],
)
def test_ambiguous_or_malformed_box_file_is_rejected_with_line_number(content, message):
    Path("boxes.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"boxes.txt.*{message}"):
        read_boxes(Path("boxes.txt"))


def test_frames_sort_naturally_and_load_at_any_bit_depth_and_channel_count():
    directory = make_sequence("clip", frame_count=11, file_name_format="frame{}.png") / "img"
    (directory / "frame10.png").rename(directory / "Frame10.PNG")
    (directory / "._frame1.png").write_text("macOS")
    colour = cv2.imread(str(directory / "frame2.png"))
    cv2.imwrite(str(directory / "frame2.png"), colour.astype(np.uint16) * 257)
    cv2.imwrite(
        str(directory / "frame3.png"), cv2.cvtColor(cv2.imread(str(directory / "frame3.png")), cv2.COLOR_BGR2BGRA)
    )
    cv2.imwrite(str(directory / "frame4.png"), cv2.imread(str(directory / "frame4.png"), cv2.IMREAD_GRAYSCALE))
    frames = open_verified_dataset("clip", "tracking").sequences[0].frames
    assert [Path(frame).stem.lower() for frame in frames] == [f"frame{number}" for number in range(1, 12)]
    np.testing.assert_array_equal(read_image(frames[1]), colour)
    assert run_trackers("clip", ["kcf"]).record.runs[0].status == "ok"


def load_sequence_in_layout(frames_directory, files):
    source_directory = make_sequence("made", frame_count=4)
    shutil.copytree(source_directory / "img", Path("data", frames_directory))
    for name, text in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(text)
    return open_verified_dataset("data", "tracking").sequences[0]


FOUR_BOXES = "5,6,7,8\n" * 4
NAN_BOX = [np.nan] * 4
UAV_CONFIG = "seqUAV123={struct('name','car_2','path','D:\\data\\car\\','startFrame',3,'endFrame',4,'nz',6)};"


@pytest.mark.parametrize(
    ("frames_directory", "files", "expected_last_boxes", "expected_frame_rate"),
    [
        (
            "cat/cat-1/img",
            {"cat/cat-1/groundtruth.txt": FOUR_BOXES, "cat/cat-1/out_of_view.txt": "0,0,0,1"},
            [[4, 5, 7, 8], [-1, -1, 0, 0]],
            30,
        ),
        (
            "val/a",
            {
                "val/a/groundtruth.txt": FOUR_BOXES,
                "val/a/cover.label": "8\n8\n8\n0\n",
                "val/a/meta_info.ini": "[M]\nanno_fps: 10Hz",
            },
            [[5, 6, 7, 8], NAN_BOX],
            10,
        ),
        ("test/a", {"test/a/groundtruth.txt": "5,6,7,8\n"}, [NAN_BOX, NAN_BOX], 30),
        (
            "a/color",
            {"a/groundtruth.txt": "5,0,10,5,5,10,0,5\n" * 3 + "0\n", "a/sequence": "fps=25"},
            [[0, 0, 10, 10], NAN_BOX],
            25,
        ),
        (
            "data_seq/UAV123/car",
            {"anno/UAV123/car_2.txt": "5,6,7,8\nNaN,NaN,NaN,NaN", "configSeqs.m": UAV_CONFIG},
            [[4, 5, 7, 8], NAN_BOX],
            30,
        ),
    ],
    ids=["lasot", "got10k", "got10k-test", "vot", "uav123"],
)
def test_layout_determines_origin_absent_target_encoding_and_frame_rate(
    frames_directory, files, expected_last_boxes, expected_frame_rate
):
    sequence = load_sequence_in_layout(frames_directory, files)
    np.testing.assert_array_equal(sequence.truth[-2:], expected_last_boxes)
    assert (sequence.frame_rate, Path(sequence.frames[-1]).name) == (expected_frame_rate, "0004.jpg")
    assert len(sequence.frames) == len(sequence.truth)


@pytest.mark.parametrize(
    ("directory", "name", "frame_count"),
    [("vot", "ball1", 105), ("lasot", "airplane-1", 60), ("uav123_10fps", "wakeboard7", 67)],
)
def test_the_real_samples_run_unchanged(real_data, directory, name, frame_count):
    (run,) = run_trackers(real_data / directory, ["lite"]).record.runs
    assert (run.key.sequence, run.status, run.frames) == (name, "ok", frame_count)
    assert run.measures["jaccard"] > 0.1


@pytest.mark.parametrize(
    ("image_name_format", "matrix_name_format"),
    [("img{}.ppm", "H1to{}p"), ("{}.ppm", "H_1_{}")],
    ids=["oxford", "hpatches"],
)
def test_homographies_of_image_sets_are_relative_to_first_image(image_name_format, matrix_name_format):
    Path("scene").mkdir()
    for index in (1, 2):
        cv2.imwrite(f"scene/{image_name_format.format(index)}", np.zeros((40, 60, 3), np.uint8))
    Path("scene", matrix_name_format.format(2)).write_text("1 0 7\n0 1 3\n0 0 1\n")
    first, second = open_verified_dataset("scene", "features").sequences[0].truth.reshape(2, 3, 3)
    np.testing.assert_allclose(project_points(np.linalg.inv(second) @ first, [[10, 10]]), [[17, 13]])
    np.testing.assert_allclose(project_points(first, [[-0.5, -0.5], [59.5, 39.5]]), [[0, 0], [1, 1]], atol=1e-12)


def test_ucsb_video_is_undistorted_and_warps_map_to_scored_area():
    fx, fy = UCSB_CAMERA.focal_length_px
    cx, cy = UCSB_CAMERA.principal_point_px
    ideal_point = np.array([620.0, 460.0])
    camera_matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    ray = np.linalg.inv(camera_matrix) @ [*ideal_point, 1]
    distorted_point = cv2.projectPoints(
        ray[None], np.zeros(3), np.zeros(3), camera_matrix, np.array(UCSB_CAMERA.distortion_coefficients)
    )[0].ravel()
    frame = cv2.circle(
        np.zeros((480, 640, 3), np.uint8), np.rint(distorted_point * 16).astype(int), 64, (255,) * 3, -1, cv2.LINE_AA, 4
    )
    Path("ucsb").mkdir()
    video = cv2.VideoWriter("ucsb/fi-br-rt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (640, 480))
    for _ in range(2):
        video.write(frame)
    video.release()
    Path("ucsb/fi-br-rt.avi.warps").write_text("1 0 0 0 1 0 0 0 1  \n" * 2 + "\n")

    sequence = open_verified_dataset("ucsb", "features").sequences[0]
    moments = cv2.moments((read_image(sequence.frames[1], grey=True) > 127).astype(np.uint8))
    assert np.linalg.norm(distorted_point - ideal_point) > 3
    assert np.array([moments["m10"], moments["m01"]]) / moments["m00"] == pytest.approx(ideal_point, abs=0.5)
    np.testing.assert_allclose(
        project_points(sequence.truth[0].reshape(3, 3), [[76.2, 76.2], [279.4, 215.9]]), [[0, 0], [1, 1]], atol=1e-12
    )
    assert sequence.attributes == ("texture:br", "motion:rotation")


@pytest.mark.parametrize(
    "name", ["猫の動画", "кошка", "قطة", os.fsdecode(b"caf\xe9")], ids=["ja", "ru", "ar", "latin-1"]
)
def test_non_ascii_sequence_name_runs_and_is_reported(name):
    shutil.move(make_sequence("plain"), name)
    run_kit("run", name, "-t", "kcf", "--out", "out")
    (row,) = read_csv_rows("out")
    assert row["status"] == "ok"
    assert row["sequence"].startswith(name if name.isprintable() else "caf")
    assert "Warning" not in run_kit("report", "out", "--out", "site").stderr


def test_tracker_is_accurate_on_12_bit_frames():
    for file in list((make_sequence("deep", frame_count=20) / "img").iterdir()):
        cv2.imwrite(str(file.with_suffix(".png")), cv2.imread(str(file), cv2.IMREAD_GRAYSCALE).astype(np.uint16) + 3000)
        file.unlink()
    run_kit("run", "deep", "-t", "medianflow", "--out", "out")
    assert float(read_csv_rows("out")[0]["jaccard"]) > 0.85
