"""Each box is assigned to its frame, or the file is rejected. The image and the box of frame n both encode n."""

import os
import random
import re
import shutil
import signal
from collections import namedtuple
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.base.errors import InputError
from kit.base.images import read_image
from kit.data.frames import list_frames
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.data.dataset_import import ImportOptions, import_frame_source, make_single_box_annotations
from kit.suites.tracking.data.labels.annotations import ReaderHints
from kit.suites.tracking.data.labels.formats import read_annotations
from tests.support.commands import run_kit, start_kit, wait_until
from tests.support.data import make_sequence, make_video


def render_frame(number):
    return np.full((48, 96, 3), 5 * number, np.uint8)


def write_images(numbers, name_format="{:04}.png", directory="f"):
    Path(directory).mkdir(parents=True)
    for number in numbers:
        cv2.imwrite(f"{directory}/{name_format.format(number)}", render_frame(number))


def import_labels(text, name="boxes.csv", origin=0, first_frame_number=None, source="f"):
    """Return the import summary, and each sequence's boxes keyed by the number that the frame's pixels encode."""
    Path(name).write_text(text)
    annotations = read_annotations(
        Path(name), ReaderHints(origin=origin, first_frame_number=first_frame_number, has_images=Path(source).is_dir())
    )
    lines = import_frame_source(Path(source), annotations, Path("out"), ImportOptions(), lambda *_: None)
    return "\n".join(lines), {
        sequence.name: {
            round(read_image(frame).mean() / 5): box.tolist()
            for frame, box in zip(sequence.frames, sequence.truth, strict=True)
            if not np.isnan(box[0])
        }
        for sequence in open_verified_dataset("out", "tracking").sequences
    }


def build_expected_boxes(*numbers):
    return {number: [number, 8, 12, 6] for number in numbers}


def format_table(numbers, offset=0):
    return "frame,x,y,w,h\n" + "".join(f"{number + offset},{number},8,12,6\n" for number in numbers)


@pytest.mark.parametrize(
    ("image_numbers", "labelled_numbers", "offset", "first_frame_number"),
    [
        ([1, 8, 9, 10, 11, 12], [1, 10], 0, 1),
        ([1, 8, 9, 10, 11, 12], [1, 10], -1, 0),
        ([5, 6, 7, 8, 9, 10, 11], [6, 7], 0, None),
        ([0, 5, 10, 15], [5, 15], 0, None),
        ([20, 21, 22], [20, 21, 22], -19, None),
    ],
    ids=["gap", "gap, from 0", "late start", "every fifth", "renumbered"],
)
def test_frame_column_matches_the_numbers_in_image_names(image_numbers, labelled_numbers, offset, first_frame_number):
    write_images(image_numbers)
    assert import_labels(format_table(labelled_numbers, offset), first_frame_number=first_frame_number)[1] == {
        "out": build_expected_boxes(*labelled_numbers)
    }


@pytest.mark.parametrize(
    ("image_numbers", "first_frame_number", "message"),
    [([1, 2, 7, 8, 9, 10, 11], 1, "frame 5, which is not among"), (range(3, 12), 1, "also in the images' names")],
)
def test_frame_column_that_contradicts_image_names_is_rejected(image_numbers, first_frame_number, message):
    write_images(image_numbers)
    with pytest.raises(InputError, match=message):
        import_labels(format_table([5, 7]), first_frame_number=first_frame_number)


@pytest.mark.parametrize(
    ("duplicate_name", "message"),
    [("0002 (1).png", "not named like"), ("preview.png", "not named like"), ("0002.bmp", "are the same frame")],
)
def test_duplicate_image_among_the_frames_is_rejected(duplicate_name, message):
    write_images(range(1, 5))
    shutil.copy("f/0002.png", f"f/{duplicate_name}")
    with pytest.raises(InputError, match=message):
        import_labels("1,8,12,6\n")


@given(st.integers(0, 999), st.sampled_from([10, 25, 30, 60]), st.sampled_from(["{}.jpg", "cam0_{}.jpg"]))
def test_timestamp_names_sort_chronologically(first_ms, frame_rate, pattern):
    shutil.rmtree("cam", ignore_errors=True)
    Path("cam").mkdir()
    names = [pattern.format(round(1736000000 + first_ms / 1000 + index / frame_rate, 3)) for index in range(20)]
    for name in random.Random(0).sample(names, len(names)):
        Path("cam", name).touch()
    assert list(list_frames(Path("cam"))) == names


def test_counter_after_a_dot_sorts_as_an_integer():
    write_images(range(1, 13), "take1.{}.png")
    assert list(list_frames(Path("f"))) == [f"take1.{number}.png" for number in range(1, 13)]


def format_cvat_document(body, meta=""):
    return f"<annotations><meta><task>{meta}</task></meta>{body}</annotations>"


def format_cvat_box(x, attributes="", scale=1):
    corners = f'xtl="{x * scale}" ytl="{8 * scale}" xbr="{(x + 12) * scale}" ybr="{14 * scale}"'
    return f'<box label="car" {corners} {attributes}/>'


def format_cvat_track(numbers, scale=1, attributes='id="0"'):
    return (
        f"<track {attributes} label='car'>"
        + "".join(format_cvat_box(n, f'frame="{n}"', scale) for n in numbers)
        + "</track>"
    )


FRAME_STEP_METADATA = "<start_frame>2</start_frame><stop_frame>10</stop_frame><frame_filter>step=4</frame_filter>"
ROTATED_BOX = '<box frame="{0}" xtl="{1}" ytl="5" xbr="{2}" ybr="17" rotation="90"/>'


@pytest.mark.parametrize(
    ("image_numbers", "text"),
    [
        (range(12), format_cvat_document(format_cvat_track([2, 6, 10]), FRAME_STEP_METADATA)),
        ([2, 6, 10], format_cvat_document(format_cvat_track([2, 6, 10]), FRAME_STEP_METADATA)),
        (
            range(12),
            format_cvat_document(
                format_cvat_track([2, 6, 10], 0.5),
                "<original_size><width>48</width><height>24</height></original_size>",
            ),
        ),
        (range(12), format_cvat_document("".join(format_cvat_track([n], attributes=f'id="{n}"') for n in (2, 6, 10)))),
        (
            range(12),
            format_cvat_document(
                "<track id='0'>" + "".join(ROTATED_BOX.format(n, n + 3, n + 9) for n in (2, 6, 10)) + "</track>"
            ),
        ),
        (
            range(12),
            format_cvat_document(
                "".join(
                    f'<image id="{index}" name="a/{n}.PNG">{format_cvat_box(n)}</image>'
                    for index, n in enumerate([10, 2, 6])
                )
            ),
        ),
        (
            range(12),
            format_cvat_document(
                "".join(f'<image name="{n}"><polygon points="{n},8;{n + 12},9;{n},14"/></image>' for n in (2, 6, 10))
            ),
        ),
    ],
    ids=["step, all frames", "step, selected frames", "half size", "shapes", "rotated", "names", "polygons"],
)
def test_cvat_fields_that_affect_frame_or_geometry_are_applied(image_numbers, text):
    write_images(image_numbers, "{}.png")
    assert import_labels(text, "a.xml")[1] == {"out": build_expected_boxes(2, 6, 10)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            format_cvat_document(
                format_cvat_track([1, 2], attributes='id="0" task_id="1"')
                + format_cvat_track([3, 4], attributes='id="1" task_id="2"')
            ),
            "several tasks",
        ),
        (
            format_cvat_document(
                format_cvat_track([1, 2]), "<original_size><width>48</width><height>48</height></original_size>"
            ),
            "another aspect ratio",
        ),
        (format_cvat_document('<track id="0"><points frame="1" points="3,4"/></track>'), "kind 'points'"),
        (format_cvat_document(format_cvat_track([1, 2]), "<mode>annotation</mode>"), "CVAT's order"),
    ],
)
def test_unsupported_cvat_fields_are_rejected(text, message):
    write_images(range(12), "{}.png")
    with pytest.raises(InputError, match=message):
        import_labels(text, "a.xml")


@pytest.mark.parametrize(
    ("name", "row", "origin"),
    [
        ("gt.txt", "{n},1,{n1},9,12,6,1,1", None),
        ("gt.txt", "{n},1,{n1},9,12,6", None),
        ("tracks.txt", "{n},1,{n},8,12,6,1,1", 0),
        ("tracks.txt", "{n},1,{n},8,12,6,-1,-1,-1,-1", 0),
        ("nfs.txt", '0 {n} 8 {n12} 14 {n} 0 0 1 "puck"', 0),
    ],
)
def test_mot_variants_and_nfs_are_imported(name, row, origin):
    write_images(range(1, 5))
    text = "\n".join(row.format(n=n, n1=n + 1, n12=n + 12) for n in range(1, 5))
    assert import_labels(text, name, origin)[1] == {"out": build_expected_boxes(1, 2, 3, 4)}


def test_cvat_mot_export_has_pixel_origin_0():
    write_images(range(1, 3))
    Path("labels.txt").write_text("puck")
    assert import_labels("1,1,1,8,12,6,1,1,1\n2,1,2,8,12,6,1,1,1", "gt.txt", None)[1] == {
        "out": build_expected_boxes(1, 2)
    }


def test_import_drops_outside_boxes_ignores_label_case_and_reports_single_frame_tracks():
    write_images(range(1, 6))
    rows = [(1, "Кот", 0), (2, "кот ", 0), (3, "кот", 1), (4, "Кот", 0), (4, "車", 0), (5, "車", 0), (5, "kot", 0)]
    text = "frame,label,outside,x,y,w,h\n" + "".join(f"{n},{label},{flag},{n},8,12,6\n" for n, label, flag in rows)
    import_summary, sequences = import_labels(text)
    assert sequences == {"out-кот": build_expected_boxes(1, 2, 4), "out-車": build_expected_boxes(4, 5)}
    assert "one frame only: 'kot'" in import_summary


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("".join(f"{20 + n},17,{44 + n},41\n" for n in range(8)), "looks like corners"),
        ("60,40,90,70\n" * 8, "looks like corners"),
        ("frame,x,y,w,h\n" + "".join(f"{n},1,2,3,4\n" for n in range(5, 13)), "frame 5, but is paired with 0001"),
        ("frame,x,y,w,h\n" + "".join(f"{2 * n},1,2,3,4\n" for n in range(8)), "line 3: its frame does not follow"),
        ("image,x,y,w,h\n" + "".join(f"000{8 - n}.jpg,1,2,3,4\n" for n in range(8)), "names 0008.jpg, but"),
        ("", "holds no boxes"),
    ],
)
def test_dataset_ground_truth_is_validated_like_imported_labels(truth, message):
    (make_sequence("clip") / "groundtruth_rect.txt").write_text(truth)
    with pytest.raises(InputError, match=message):
        open_verified_dataset("clip", "tracking")


@pytest.mark.parametrize(("black_level", "step"), [(0, 4), (7700, 1), (30000, 2)])
@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_16_bit_frames_are_converted_with_one_scale_per_sequence(black_level, step, suffix):
    Path("clip").mkdir()
    Path("clip/groundtruth_rect.txt").write_text("30,9,9,9\n" * 3)
    for number, level in enumerate([0, 100, 255]):
        frame = np.full((48, 96), black_level + step * level, np.uint16)
        frame[5, 5] = 65535  # This simulates a hot pixel.
        cv2.imwrite(f"clip/{number}.{suffix}", frame)
    sequence = open_verified_dataset("clip", "tracking").sequences[0]
    assert [read_image(path, levels=sequence.levels)[20, 20, 0] for path in sequence.frames] == [0, 100, 255]
    run_kit("data", "import", "clip", "--box", "1,1,9,9", "--out", "out")
    imported_sequence = open_verified_dataset("out", "tracking").sequences[0]
    assert [read_image(path)[20, 20, 0] for path in imported_sequence.frames] == [0, 100, 255]


def write_noise_video(path, frame_count=30, size=(96, 48)):
    noise = np.random.default_rng(0).integers(0, 255, (*size[::-1], 3), np.uint8)
    return Path(make_video(path, (np.roll(noise, index, 1) for index in range(frame_count))))


@pytest.mark.parametrize("corruption", ["zeroed", "truncated"])
def test_corrupt_video_is_rejected_with_its_frame_count(corruption):
    content = bytearray(write_noise_video("v.avi").read_bytes())
    frame_offset = [match.start() for match in re.finditer(b"\xff\xd8\xff", content)][10]
    if corruption == "truncated":
        del content[frame_offset:]
    else:
        content[frame_offset : frame_offset + 2000] = bytes(2000)
    Path("v.avi").write_bytes(content)
    assert (
        "of its 30 frames"
        in run_kit("data", "import", "v.avi", "--box", "1,1,9,9", "--out", "out", expected_exit_code=2).stderr
    )
    assert os.listdir() == ["v.avi"]


def test_boxes_and_disk_space_are_checked_before_a_frame_is_written(monkeypatch):
    video = write_noise_video("v.avi")
    progress_events = []

    def import_video(annotations):
        import_frame_source(
            video, annotations, Path("out"), ImportOptions(), lambda *progress: progress_events.append(progress)
        )

    with pytest.raises(InputError, match="not as fractions"):
        import_video(make_single_box_annotations([0.1, 0.2, 0.1, 0.1], 0))
    Path("boxes.txt").write_text("30,9,9,9\n" * 29)
    with pytest.raises(InputError, match="29 rows for 30 frames"):
        import_video(read_annotations(Path("boxes.txt"), ReaderHints(origin=0)))
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
    with pytest.raises(InputError, match="would take about"):
        import_video(make_single_box_annotations([1, 1, 9, 9], 0))
    assert not progress_events


def test_import_removes_the_staging_directory_of_a_killed_import():
    write_noise_video("v.avi", frame_count=200, size=(640, 480))
    process = start_kit("data", "import", "v.avi", "--box", "1,1,9,9", "--out", "out")
    wait_until(lambda: list(Path().glob(".*/out/img/*.png")))
    process.send_signal(signal.SIGKILL)
    process.wait()
    run_kit("data", "import", write_noise_video("w.avi"), "--box", "1,1,9,9", "--out", "other")
    assert not list(Path().glob(".*"))


def test_labels_are_unicode_normalised():
    labels = ("caf\u00e9", "cafe\u0301", "\uff43af\u00e9")
    rows = "".join(f"{frame},{label},0,10,20,30,40\n" for frame, label in enumerate(labels))
    Path("labels.csv").write_text(rows, encoding="utf-8")
    (track,) = read_annotations(Path("labels.csv"), ReaderHints()).tracks.values()
    assert track.frames.tolist() == [0, 1, 2]
