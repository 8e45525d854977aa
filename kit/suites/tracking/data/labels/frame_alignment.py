"""Assign each box of a label file to a frame of the source, which is the video or image directory to import.

Boxes are matched by image name or frame number if the label file has them, and otherwise by row order.
"""

import re
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from kit.base.errors import InputError, format_truncated_list
from kit.data.frames import (
    IMAGE_SUFFIXES,
    LABEL_STUDIO_PREFIX,
    ROBOFLOW_SUFFIX,
    get_original_names,
    get_stem,
    parse_frame_numbers,
)
from kit.suites.tracking.data.box_parser import get_base_name, group_indices
from kit.suites.tracking.data.labels.annotations import Annotations, Track

Indices = NDArray[np.int64]
# CVAT's names for the frames of a video when it writes them as images, numbered from 0.
_VIDEO_FRAME_NAME = re.compile(r"frame_(\d{6})(\.\w+)?", re.IGNORECASE)
REMOVED_COPY_INDEX = -1


def align_tracks(annotations: Annotations, image_names: list[str], frame_count: int) -> dict[str, Track]:
    """Return the tracks with `frames` as ascending indices into the source. `image_names` is empty for a video."""
    labelled_frames = np.unique(np.concatenate([track.frames for track in annotations.tracks.values()]))
    if annotations.numbering == "image":
        source_indices = _map_images_to_indices(
            annotations, [annotations.image_names[index] for index in labelled_frames], image_names, frame_count
        )
    elif annotations.numbering == "number":
        source_indices = _map_numbers_to_indices(annotations, labelled_frames, image_names, frame_count)
    elif annotations.required_frame_count in (None, frame_count):
        source_indices = labelled_frames
    else:
        raise InputError(
            f"{annotations.path} has {annotations.required_frame_count} rows for {frame_count} frames. "
            "Give each frame a row, or add a 'frame' column."
        )
    aligned_tracks = {}
    for name, track in annotations.tracks.items():
        frames = source_indices[np.searchsorted(labelled_frames, track.frames)]
        order = np.argsort(frames)
        order = order[frames[order] != REMOVED_COPY_INDEX]
        if len(order):
            aligned_tracks[name] = Track(frames[order], track.boxes[order])
    if not aligned_tracks:
        raise InputError(f"{annotations.path} has boxes only on copies of images that were removed. Restore those.")
    return aligned_tracks


def _map_images_to_indices(
    annotations: Annotations, labelled_names: list[str], image_names: list[str], frame_count: int
) -> Indices:
    if image_names:
        return np.array(_match_images(annotations, labelled_names, image_names))
    numbers = [int(match[1]) for name in labelled_names if (match := _VIDEO_FRAME_NAME.fullmatch(get_base_name(name)))]
    if len(numbers) < len(labelled_names):
        raise InputError(
            f"{annotations.path} names images, such as {labelled_names[0]}. Give their directory, not a video."
        )
    return _map_numbers_to_indices(annotations, np.array(numbers), [], frame_count)


def _map_numbers_to_indices(
    annotations: Annotations, labelled_numbers: Indices, image_names: list[str], frame_count: int
) -> Indices:
    """Return the source index of each of `labelled_numbers`, inferring the first frame's number if necessary."""
    if annotations.is_sorted_alphabetically and image_names != sorted(image_names):
        raise InputError(
            f"{annotations.path} numbers the images in CVAT's order, which may put 10.jpg before 2.jpg. "
            "Export it as 'CVAT for images', which names them."
        )
    source_numbers = np.array(parse_frame_numbers(image_names) or range(frame_count))
    excerpt = annotations.labelled_frame_range
    requested_first = annotations.first_frame_number
    if requested_first is None and excerpt and len(excerpt) == frame_count and np.isin(labelled_numbers, excerpt).all():
        return (labelled_numbers - excerpt.start) // excerpt.step  # The source is only the part that was labelled.

    def find_unmatched_numbers(first_number: int) -> Indices:
        """Return the labelled numbers that have no frame if the source's first frame has `first_number`."""
        return labelled_numbers[~np.isin(labelled_numbers - first_number + source_numbers[0], source_numbers)]

    # Image numbers that start above 1 are those of a longer video, and the label file may use the same numbers.
    uses_image_numbers = source_numbers[0] > 1 and not find_unmatched_numbers(source_numbers[0]).size
    if uses_image_numbers and requested_first not in (None, int(source_numbers[0])):
        raise InputError(
            f"{annotations.path} has frame numbers that are also in the images' names, which start at "
            f"{source_numbers[0]}, but --first-frame is {requested_first}. Omit the option to use the numbers in the "
            f"names, or number the images from {requested_first}."
        )
    default_first = int(source_numbers[0]) if uses_image_numbers else annotations.default_first_frame_number
    first_number = default_first if requested_first is None else requested_first
    if first_number is None:
        candidates = [number for number in (0, 1) if not find_unmatched_numbers(number).size]
        if len(candidates) > 1:
            raise InputError(
                f"{annotations.path} does not show what number the first frame has. Add --first-frame 0 or 1."
            )
        first_number = candidates[0] if candidates else int(labelled_numbers.min() > 0)
    if (unmatched_numbers := find_unmatched_numbers(first_number)).size:
        raise InputError(
            f"{annotations.path} has a box on frame {unmatched_numbers[0]}, which is not among the {frame_count} "
            f"frames if the first has number {first_number}. Check --first-frame, and that no image is missing."
        )
    return np.asarray(np.searchsorted(source_numbers, labelled_numbers - first_number + source_numbers[0]))


def _match_images(annotations: Annotations, labelled_paths: list[str], image_names: list[str]) -> list[int]:
    """Return the index in `image_names` of each of `labelled_paths`.

    The index is `REMOVED_COPY_INDEX` if the label file lists several copies of one image, and the copy at this path is
    missing from `image_names` while another copy is present. Those paths are reported in `annotations.notes`.
    """
    label_names = {path: _normalise_name(path) for path in annotations.image_names}
    file_names = list(map(_normalise_name, image_names))
    original_by_label_name = get_original_names([get_base_name(unquote(name)) for name in label_names.values()])
    original_by_file_name = get_original_names(file_names)
    indices_by_name = group_indices(file_names)
    indices_by_key = group_indices([_make_name_match_key(original_by_file_name[name]) for name in file_names])
    listed_names = set(label_names.values())

    def find_index(path: str) -> int:
        name = label_names[path]
        original_name = original_by_label_name[get_base_name(unquote(name))]
        # The last lookup removes a Label Studio hash prefix that has only digits, which `get_original_names` keeps.
        indices = (
            indices_by_name.get(name)
            or indices_by_key.get(_make_name_match_key(original_name))
            or indices_by_key.get(_make_name_match_key(LABEL_STUDIO_PREFIX.sub("", original_name)), [])
        )
        if len(indices) == 1:
            file_name = file_names[indices[0]]
            if file_name != name and file_name in listed_names and original_by_file_name[file_name] != file_name:
                return REMOVED_COPY_INDEX
            # Reject a file whose name has a different Roboflow hash: it may be an augmented (for example, flipped)
            # copy of the image, to which the box coordinates do not apply.
            if file_name == name or not (ROBOFLOW_SUFFIX.search(name) and ROBOFLOW_SUFFIX.search(file_name)):
                return indices[0]
        raise InputError(f"{annotations.path}: there is no image named '{path}'. Correct it, or restore the image.")

    index_by_path = {path: find_index(path) for path in labelled_paths}
    path_by_index: dict[int, str] = {}
    for path, index in index_by_path.items():
        if index != REMOVED_COPY_INDEX and (other_path := path_by_index.setdefault(index, path)) != path:
            raise InputError(
                f"{annotations.path}: '{other_path}' and '{path}' match one image. Keep the boxes of only one."
            )
    if removed_paths := [path for path, index in index_by_path.items() if index == REMOVED_COPY_INDEX]:
        annotations.notes.append(
            f"Ignored the boxes of duplicate images that were removed: {format_truncated_list(removed_paths)}."
        )
    return [index_by_path[path] for path in labelled_paths]


def _normalise_name(path: str) -> str:
    """Return the lower-case file name with a fixed extension, because tools drop the extension or change it."""
    name = get_base_name(path).casefold()
    return f"{get_stem(name) if name.endswith(IMAGE_SUFFIXES) else name}.image"


def _make_name_match_key(name: str) -> str:
    """Return the words and numbers in `name`, because Label Studio and Roboflow replace spaces and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", name))
