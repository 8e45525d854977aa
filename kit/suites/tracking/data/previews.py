"""Previews for making a dataset: one frame on which to choose a box, and a montage in which to check imported boxes."""

import base64
import math
from importlib import resources
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.base.errors import InputError
from kit.base.files import write_atomically
from kit.data.bit_depth import load_input_image
from kit.data.frame_source import open_frame_source
from kit.data.video_writer import WHITE, YELLOW, draw_label, draw_outline
from kit.suites.tracking.data.labels.annotations import Track
from kit.suites.tracking.polygons import convert_boxes_to_outlines

TILE_SIZE_PX = 320
TILES_PER_ROW = 4
MAX_ROW_COUNT = 30
GRID_WIDTH_PX = 1280
MAX_GRID_LINE_COUNT = 24


def write_preview(path: Path, tracks: dict[Path, Track]) -> None:
    """Write a JPEG montage of frames with their boxes to `path`. The keys of `tracks` are sequence directories.

    The montage has three rows of frames if there is a single track, and otherwise one row for each track.
    """
    tiles = []
    tiles_per_track = TILES_PER_ROW * (3 if len(tracks) == 1 else 1)
    for directory, track in islice(tracks.items(), MAX_ROW_COUNT):
        for index in dict.fromkeys(np.linspace(0, len(track.frames) - 1, tiles_per_track).round().astype(int).tolist()):
            frame_number = track.frames[index] + 1
            frame = load_input_image(str(next(directory.glob(f"img/{frame_number:06}.*"))))
            scale = TILE_SIZE_PX / max(frame.shape[:2])
            tile = cv2.resize(
                frame, [max(round(side * scale), 1) for side in frame.shape[1::-1]], interpolation=cv2.INTER_AREA
            )
            draw_outline(
                tile, convert_boxes_to_outlines(track.boxes[index : index + 1] * scale).reshape(4, 2) - 0.5, YELLOW
            )
            draw_label(
                tile, 0, f"{directory.name.encode('ascii', 'replace').decode()[-30:]}, frame {frame_number}", WHITE
            )
            tiles.append(tile)
    column_count = min(len(tiles), TILES_PER_ROW)
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % column_count)
    rows = [np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)]
    write_atomically(path, cv2.imencode(".jpg", np.vstack(rows))[1].tobytes(), durable=False)


def write_first_frame(source_path: Path, frame_number: int, output_path: Path) -> str:
    """Write frame `frame_number`, counted from 1, and return a message that describes the file.

    The suffix of `output_path` selects an HTML page on which to draw a box, or an image with a pixel grid.
    """
    suffix = output_path.suffix.lower()
    if suffix not in (".html", ".png", ".jpg"):
        raise InputError(f"--out must end with .html, .png or .jpg, got {output_path}.")
    if output_path.exists():
        raise InputError(f"{output_path} exists already, and was not overwritten. Choose another --out.")
    source = open_frame_source(source_path)
    if (frame := next(islice(source.read_frames(), frame_number - 1, None), None)) is None:
        raise InputError(
            f"{source_path} has no frame {frame_number}, only {source.count_frames()} frames. Give an earlier --frame."
        )
    if suffix == ".html":
        page = resources.files(__package__).joinpath("draw_box.html").read_text()
        page = page.replace("EXTRA_OPTIONS", f" --frames {frame_number}-" if frame_number > 1 else "")
        content = page.encode().replace(b"JPEG_BASE64", base64.b64encode(cv2.imencode(".jpg", frame)[1].tobytes()))
    else:
        content = cv2.imencode(suffix, _draw_grid(frame))[1].tobytes()
    write_atomically(output_path, content, durable=False)
    return (
        f"{output_path} shows frame {frame_number} of {source.declared_frame_count}, "
        f"at {frame.shape[1]}x{frame.shape[0]} pixels."
    )


def _draw_grid(frame: ImageArray) -> ImageArray:
    """Return a resized copy of `frame` with a grid whose axes are labelled in the pixels of the original."""
    height, width = frame.shape[:2]
    scale = GRID_WIDTH_PX / max(width, height)
    min_step_px = max(width, height) / MAX_GRID_LINE_COUNT
    magnitude = 10 ** max(math.floor(math.log10(min_step_px)), 0)
    step_px = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step_px)
    image = cv2.resize(frame, (math.ceil(width * scale), math.ceil(height * scale)))
    overlay = image.copy()
    overlay[:, (np.arange(0, width, step_px) * scale).astype(int)] = YELLOW
    overlay[(np.arange(0, height, step_px) * scale).astype(int)] = YELLOW
    image = cv2.copyMakeBorder(cv2.addWeighted(image, 0.5, overlay, 0.5, 0), 24, 0, 48, 0, cv2.BORDER_CONSTANT)
    for tick_px in range(0, max(width, height), step_px):
        for position in ((round(tick_px * scale) + 44, 16), (4, round(tick_px * scale) + 30)):
            cv2.putText(image, str(tick_px), position, cv2.FONT_HERSHEY_SIMPLEX, 0.45, WHITE, 1, cv2.LINE_AA)
    return image
