"""Valid input is accepted with the expected values, and damaged input gives a clear error or a correct result.

KIT_TEST_EXAMPLES sets the number of examples per test.
"""

import gzip
import hashlib
import json
import os
import resource
import shutil
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.analysis.constraints import Constraints
from kit.analysis.diff.compare import compare_bundles
from kit.analysis.recommend import recommend_method
from kit.analysis.recommendation_text import build_recommendation_table
from kit.analysis.summary_tables import TABLE_BUILDERS
from kit.analysis.validate import validate_bundle
from kit.api import summarise
from kit.base.archives import extract_archive
from kit.base.errors import KitError
from kit.bundle.pack import build_archive
from kit.bundle.reader import open_bundle
from kit.data.lock_writer import write_directory_lockfile
from kit.suites.features.layouts import read_homographies
from kit.suites.registry import get_bundle_suite, list_suite_layouts, open_verified_dataset
from kit.suites.tracking.data.labels.annotations import ReaderHints
from kit.suites.tracking.data.labels.formats import read_annotations
from kit.suites.tracking.data.labels.frame_alignment import align_tracks
from tests.support.commands import run_kit
from tests.support.data import make_bundle, make_sequence, read_boxes, write_index_with_digest

byte_edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=4)), min_size=1, max_size=3)
TABLE_TOKENS = [
    "1",
    "20",
    "3.5",
    "-",
    "e9",
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\r",
    '"',
    "#",
    "nan",
    "x",
    "frame",
    "y,w,h",
    "\0",
    "é",
    "٣",
    "²",
]
edge_case_values = st.sampled_from([None, -1, 0, 1, 2**53, 1e308, -0.5, "", "../x", "ok", [], [0], [[]], {}, True])
box_lists = st.lists(
    st.tuples(*[st.integers(minimum, 4000).map(lambda quarters: quarters / 4) for minimum in (-200, -200, 1, 1)]),
    min_size=2,
    max_size=8,
)
# A dialect is a delimiter, a decimal mark, a line ending and an encoding.
table_dialects = st.builds(
    lambda separators, *others: (*separators, *others),
    st.sampled_from([(",", "."), (", ", "."), ("\t", "."), (" ", "."), ("|", "."), (";", "."), (";", ",")]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)


def write_table(rows, dialect):
    delimiter, decimal_mark, line_ending, encoding = dialect
    text = "".join(delimiter.join(map(str, row)) + line_ending for row in rows)
    path = Path("table.txt")
    path.write_bytes(text.replace(".", decimal_mark).encode(encoding))
    return path


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def mutate_bytes(content, changes):
    for position_fraction, length, replacement in changes:
        offset = int(position_fraction * len(content))
        content = content[:offset] + replacement + content[offset + length :]
    return content


def mutate_one_value(document, data):
    node = document
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 9))):
            node[key] = data.draw(edge_case_values)
            return document
        node = node[key]


@pytest.fixture
def bundle():
    return make_bundle("bundle", {"kcf": [0.4, 0.5, 0.7], "mil": [0.3, 0.6, 0.2]})


@given(box_lists, table_dialects, st.sampled_from(["no header", "sizes", "corners"]))
def test_valid_box_tables_are_accepted(boxes, dialect, layout):
    rows = {
        "no header": boxes,
        "sizes": [("x", "y", "w", "h"), *boxes],
        "corners": [("x1", "y1", "x2", "y2"), *((x, y, x + width, y + height) for x, y, width, height in boxes)],
    }
    path = write_table(rows[layout], dialect)
    np.testing.assert_array_equal(read_boxes(path), boxes)
    if layout == "no header" and dialect[:2] == (";", ","):
        # Annotations may be polygons, so "1,5;2,5;3,5;4,5" could also be four corners.
        with pytest.raises(KitError, match="may be four corners"):
            read_annotations(path, ReaderHints(origin=1))
        return
    (track,) = align_tracks(read_annotations(path, ReaderHints(origin=1)), [], len(boxes)).values()
    assert track.frames.tolist() == list(range(len(boxes)))
    np.testing.assert_array_equal(track.boxes, np.subtract(boxes, (1, 1, 0, 0)))


@given(box_lists, table_dialects)
def test_valid_polygon_tables_are_accepted(boxes, dialect):
    diamonds = [(x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h, x, y + h / 2) for x, y, w, h in np.ceil(boxes)]
    np.testing.assert_array_equal(read_boxes(write_table(diamonds, dialect), polygons=True), np.ceil(boxes))


@given(box_lists, table_dialects)
def test_valid_homographies_are_accepted(boxes, dialect):
    rows = [(x_scale, 0, x, 0, y_scale, y, 0, 0, 1) for x, y, x_scale, y_scale in boxes]
    np.testing.assert_array_equal(read_homographies(write_table(rows, dialect)), np.reshape(rows, (-1, 3, 3)))


@given(box_lists)
def test_valid_cvat_tracks_are_accepted(boxes):
    elements = "".join(
        f'<box frame="{index}" xtl="{x}" ytl="{y}" xbr="{x + width}" ybr="{y + height}" outside="0"/>'
        for index, (x, y, width, height) in enumerate(boxes)
    )
    Path("boxes.xml").write_text(f'<annotations><track id="0">{elements}</track></annotations>')
    (track,) = align_tracks(read_annotations(Path("boxes.xml"), ReaderHints()), [], len(boxes)).values()
    assert track.frames.tolist() == list(range(len(boxes)))
    np.testing.assert_array_equal(track.boxes, boxes)


@given(st.lists(st.sampled_from(TABLE_TOKENS), max_size=40))
def test_random_table_text_parses_or_raises_kit_error(tokens):
    path = Path("table.txt")
    path.write_text("".join(tokens))
    with suppress(KitError):
        boxes = read_boxes(path, polygons=True)
        assert boxes.shape[1] == 4
        assert not np.isinf(boxes).any()
    with suppress(KitError):
        align_tracks(read_annotations(path, ReaderHints(origin=0)), [], 5)
    with suppress(KitError):
        read_homographies(path)


@given(changes=byte_edits)
def test_mutated_cvat_file_parses_or_raises_kit_error(changes):
    original = (
        b'<annotations><track id="0"><box frame="1" xtl="2" ytl="3" xbr="9" ybr="9" outside="0"/></track></annotations>'
    )
    Path("boxes.xml").write_bytes(mutate_bytes(original, changes))
    with suppress(KitError):
        tracks = align_tracks(read_annotations(Path("boxes.xml"), ReaderHints()), [], 5)
        assert all(np.isfinite(track.boxes).all() for track in tracks.values())


def test_mutated_lockfile_adds_no_frames():
    lockfile_path = write_directory_lockfile(make_sequence("clip", frame_count=3), list_suite_layouts())
    original = lockfile_path.read_bytes()
    expected = open_verified_dataset("clip", "tracking").sequences[0]
    assert open_verified_dataset("clip", "tracking").pinning == "lock"
    assert [Path(frame).name for frame in expected.frames] == ["0001.jpg", "0002.jpg", "0003.jpg"]
    assert expected.truth.tolist() == [[20, 16, 24, 24], [21, 16, 24, 24], [22, 16, 24, 24]]

    @given(byte_edits, st.booleans(), st.data())
    def check_mutation(changes, should_mutate_value, data):
        lockfile_path.write_bytes(
            json.dumps(mutate_one_value(json.loads(original), data)).encode()
            if should_mutate_value
            else mutate_bytes(original, changes)
        )
        with suppress(KitError):
            assert set(open_verified_dataset("clip", "tracking").sequences[0].frames) <= set(expected.frames)

    check_mutation()


def test_mutated_bundle_or_archive_is_rejected_or_opens_unchanged(bundle):
    index = (bundle.path / "bundle.json").read_bytes()
    archive = build_archive(bundle)
    Path("packed.zip").write_bytes(archive)
    for path in (bundle.path, Path("packed.zip")):
        record = open_bundle(path).record
        assert record == bundle.record
        assert sorted(run.key.method for run in record.runs) == ["kcf"] * 3 + ["mil"] * 3

    @given(byte_edits)
    def check_mutation(changes):
        (bundle.path / "bundle.json").write_bytes(mutate_bytes(index, changes))
        Path("packed.zip").write_bytes(mutate_bytes(archive, changes))
        for path in (bundle.path, Path("packed.zip")):
            with suppress(KitError):
                assert open_bundle(path).record == bundle.record

    check_mutation()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_forged_bundle_with_valid_digest_raises_only_kit_error(bundle):
    original = Path(shutil.copytree(bundle.path, "forged"), "bundle.json").read_bytes()

    def analyse_document(document):
        write_index_with_digest("forged", document)
        forged = open_bundle(Path("forged"))
        summary = summarise(forged.record)
        assert all(build_table(summary).title for build_table in TABLE_BUILDERS.values())
        build_recommendation_table(recommend_method(summary, Constraints()))
        compare_bundles(bundle, forged, get_bundle_suite(bundle.record))
        validate_bundle(forged, get_bundle_suite(forged.record))
        return forged.record

    assert analyse_document(json.loads(original)).runs == bundle.record.runs

    @given(st.data())
    def check_mutation(data):
        with suppress(KitError):
            analyse_document(mutate_one_value(json.loads(original), data))

    check_mutation()


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_mutated_dataset_archive_extracts_only_into_output_directory(archive_format):
    original = Path(shutil.make_archive("clean", archive_format, make_sequence("clip", frame_count=2))).read_bytes()
    Path("archive").write_bytes(original)
    extract_archive(Path("archive"), Path("unpacked"))
    assert len(read_files("unpacked")) == 3
    assert read_files("unpacked") == read_files("clip")

    @given(byte_edits)
    def check_mutation(changes):
        shutil.rmtree("inner", ignore_errors=True)
        Path("archive").write_bytes(mutate_bytes(original, changes))
        with suppress(KitError):
            extract_archive(Path("archive"), Path("inner/out"))
        assert set(Path().glob("inner/*")) <= {Path("inner/out")}

    check_mutation()


def run_kit_with_memory_limit(*arguments, expected_exit_code):
    """Run the kit with `RLIMIT_DATA` set to 700 MiB, far less than the input would need, and return its stderr."""
    return run_kit(
        *arguments,
        expected_exit_code=expected_exit_code,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20,) * 2),
    ).stderr


def test_oversized_file_is_rejected_before_reading(bundle):
    os.truncate(make_sequence("clip") / "groundtruth_rect.txt", 2**33)
    assert "over the limit of 32 MiB" in run_kit_with_memory_limit("run", "clip", expected_exit_code=2)
    os.truncate(make_sequence("other") / "img/0002.jpg", 2**33)
    assert "over the limit of 256 MiB" in run_kit_with_memory_limit("run", "other", expected_exit_code=2)
    os.truncate(bundle.path / "bundle.json", 2**33)
    assert "over the limit of 256 MiB" in run_kit_with_memory_limit("show", bundle.path, expected_exit_code=2)


def test_oversized_image_is_rejected_before_decoding():
    frame = make_sequence("clip", file_name_format="{:04}.png") / "img/0001.png"
    cv2.imwrite(str(frame), np.zeros((18_000, 18_000), np.uint8))
    assert "over 64 megapixels" in run_kit_with_memory_limit("run", "clip", "-t", "kcf", expected_exit_code=1)
    assert "over 64 megapixels" in run_kit_with_memory_limit(
        "data", "import", "clip/img", "--box", "1,1,9,9", "--out", "out", expected_exit_code=2
    )


def test_deeply_nested_json_is_rejected(bundle):
    (bundle.path / "bundle.json").write_text('{"runs":' + "[" * 10**6)
    assert "bundle.json is damaged" in run_kit_with_memory_limit("show", bundle.path, expected_exit_code=1)


def test_decompression_bombs_are_rejected(bundle):
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bundle.json", bytes(2**26))
    assert "expands to over 100 times" in run_kit_with_memory_limit("show", "bomb.zip", expected_exit_code=2)

    document = json.loads((bundle.path / "bundle.json").read_text())
    bomb = gzip.compress(b" " * 300 * 2**20, 1)
    (bundle.path / bundle.record.runs[0].trace_file).write_bytes(bomb)
    document["runs"][0]["trace_file_digest"] = hashlib.sha256(bomb).hexdigest()
    write_index_with_digest(bundle.path, document)
    assert "expands past the limit" in run_kit_with_memory_limit("validate", bundle.path, expected_exit_code=1)


def test_box_table_parsing_uses_less_than_15_times_file_size():
    truth = make_sequence("clip") / "groundtruth_rect.txt"
    truth.write_text("205,151,17,50\n" * 50_000)
    open_verified_dataset(make_sequence("warm-up"), "tracking")
    tracemalloc.start()
    open_verified_dataset("clip", "tracking", with_frames=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 15 * truth.stat().st_size
