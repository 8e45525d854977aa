"""Read the DAVIS layout, with the bounding box of each mask as the ground truth."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.base.text import decode_file_name
from kit.data.bit_depth import load_input_image
from kit.data.discovery import DiscoveredSequence, PinnedSequencesByDigest
from kit.data.frames import get_stem, list_frames, make_natural_sort_key, parse_frame_number
from kit.data.sequence import DataSequence, compute_truth_digest
from kit.suites.tracking.data.sequence_reader import require_first_box

UNLABELLED_COLOUR = 0xE0E0C0  # as 0xRRGGBB


def discover_sequences(directory: Path, entries: dict[str, Path]) -> Iterator[DiscoveredSequence]:
    """Yield a sequence for each object in the first mask of each video."""
    if not (mask_root := entries.get("annotations")) or not mask_root.is_dir():
        return
    image_root = entries.get("jpegimages")
    resolution = next((name for name in ("480p", "1080p", "Full-Resolution") if (mask_root / name).is_dir()), "")
    if not (image_root or resolution):
        return
    for mask_directory in sorted(
        (mask_root / resolution).glob("[!.]*/"), key=lambda path: make_natural_sort_key(path.name)
    ):
        if not (masks := list_frames(mask_directory)):
            continue
        colours = set(np.unique(_read_mask_colours(next(iter(masks.values())))).tolist()) - {0, UNLABELLED_COLOUR}
        frame_directory = (image_root or directory / "JPEGImages") / resolution / mask_directory.name
        for colour in sorted(colours, key=_compute_palette_index):
            object_id = _compute_palette_index(colour)
            name = decode_file_name(mask_directory.name) + (f"-{object_id}" if len(colours) > 1 else "")
            yield DiscoveredSequence(
                name=name,
                frames_path=frame_directory,
                truth_file=mask_directory / f"object {object_id}",
                load=partial(_load_sequence, name, frame_directory, mask_directory, colour),
            )


def _read_mask_colours(path: str) -> FloatArray:
    """Return each pixel's colour as 0xRRGGBB, in shape (height, width)."""
    blue, green, red = load_input_image(path).astype(np.uint32).transpose(2, 0, 1)
    return np.asarray(red << 16 | green << 8 | blue)


def _compute_palette_index(colour: int) -> int:
    """Invert the PASCAL palette, which assigns an index's bits in turn to red, green and blue, highest bit first."""
    return sum(
        (colour >> (23 - 8 * channel - bit) & 1) << (3 * bit + channel) for bit in range(8) for channel in range(3)
    )


def _compute_mask_box(is_object: FloatArray) -> Sequence[float]:
    """Return the bounding box of the true pixels as x, y, w, h, or four NaNs if there are none."""
    columns, rows = np.flatnonzero(is_object.any(axis=0)), np.flatnonzero(is_object.any(axis=1))
    return (columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1) if len(rows) else (np.nan,) * 4


def _load_sequence(
    name: str, frame_directory: Path, mask_directory: Path, colour: int, _: PinnedSequencesByDigest, with_frames: bool
) -> DataSequence:
    masks = {get_stem(file): path for file, path in list_frames(mask_directory).items()}
    frames = {get_stem(file): path for file, path in list_frames(frame_directory).items()} if with_frames else {}
    if with_frames and (missing_stems := [stem for stem in masks if stem not in frames]):
        raise InputError(
            f"{frame_directory} has no image for the mask {missing_stems[0]}. Restore it from the dataset."
        )
    rows = [
        _compute_mask_box(_read_mask_colours(masks[stem]) == colour) if stem in masks else (np.nan,) * 4
        for stem in frames or masks
    ]
    boxes = np.array(rows, float)
    require_first_box(boxes, mask_directory)
    return DataSequence(
        name=name,
        frames=list(frames.values()),
        truth=boxes,
        truth_digest=compute_truth_digest(boxes),
        first_frame=parse_frame_number(f"{next(iter(frames or masks))}.") or 0,
        layout="davis",
    )
