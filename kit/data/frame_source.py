"""Reads a video or a directory of images, and writes its frames to a dataset directory.

Decoders differ between machines, so a video is decoded to image files once, and every machine reads those files.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.base.errors import BusyError, InputError
from kit.base.images import to_8_bits
from kit.base.output_directory import lock_directory
from kit.base.units import format_size
from kit.data.bit_depth import compute_levels, load_input_image
from kit.data.data_directory import get_data_directory
from kit.data.digests import compute_cached_digest
from kit.data.frames import check_single_series, list_frames

STAGING_PREFIX = ".unfinished-kit-"
# Increment this when a change to the kit alters the decoded frames of any video, so that cached frames are not reused.
DECODER_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class FrameSource:
    """A video or a directory of images, of which only the first frame has been read."""

    path: Path
    image_paths: dict[str, str]  # paths by name, in frame order; empty for a video
    first_frame: ImageArray  # at its original bit depth
    frame_rate: float | None
    declared_frame_count: int  # determined without decoding

    @property
    def size(self) -> tuple[int, int]:
        return self.first_frame.shape[1], self.first_frame.shape[0]

    @property
    def has_high_bit_depth(self) -> bool:
        return bool(self.first_frame.dtype != np.uint8)

    def count_frames(self) -> int:
        """Return the exact number of frames, for which a video must be decoded."""
        if self.image_paths:
            return len(self.image_paths)
        from kit.data.video import count_frames

        return count_frames(self.path)

    def read_frames(self) -> Iterator[ImageArray]:
        """Yield 8-bit BGR frames, and raise `InputError` if their sizes differ."""
        levels = compute_levels(self._decode_frames()) if self.has_high_bit_depth else None
        paths = list(self.image_paths.values())
        for index, frame in enumerate(self._decode_frames()):
            if paths and frame.shape != self.first_frame.shape:
                raise InputError(f"{paths[index]} differs in size from the first frame. Give all frames one size.")
            yield to_8_bits(frame, levels)

    def _decode_frames(self) -> Iterator[ImageArray]:
        if self.image_paths:
            return (load_input_image(path, self.has_high_bit_depth) for path in self.image_paths.values())
        from kit.data.video import read_frames

        return (frame.pixels for frame in read_frames(self.path, keep_depth=True))

    def require_free_space(self, output_directory: Path, frame_count: int, copy_files: bool = False) -> None:
        """Raise `InputError` unless `frame_count` frames fit in `output_directory`.

        The estimate is based on the size of the first frame as a PNG or, with `copy_files`, of its original file.
        """
        if copy_files:
            frame_bytes = Path(next(iter(self.image_paths.values()))).stat().st_size
        else:
            levels = compute_levels([self.first_frame]) if self.has_high_bit_depth else None
            frame_bytes = len(cv2.imencode(".png", to_8_bits(self.first_frame, levels))[1])
        resolved = output_directory.resolve()
        existing_ancestor = next(path for path in (resolved, *resolved.parents) if path.exists())
        required_bytes = frame_count * frame_bytes
        free_bytes = shutil.disk_usage(existing_ancestor).free
        if required_bytes > 0.9 * free_bytes:
            raise InputError(
                f"{self.path} would take about {format_size(required_bytes)} as frames, and {existing_ancestor} has "
                f"{format_size(free_bytes)} free. Free some space, choose another --out, "
                "or use a shorter or smaller video."
            )


def open_frame_source(source: Path) -> FrameSource:
    if source.is_file():
        from kit.data.video import probe_video, read_frames

        info = probe_video(source)
        with closing(read_frames(source, keep_depth=True)) as frames:
            first_frame = next(frames).pixels
        return FrameSource(
            path=source,
            image_paths={},
            first_frame=first_frame,
            frame_rate=info.frame_rate,
            declared_frame_count=info.frame_count,
        )
    if not (image_paths := list_frames(source)):
        raise InputError(f"{source} is neither a video nor a directory of images. Check the path.")
    check_single_series(source, image_paths)
    first_frame = load_input_image(next(iter(image_paths.values())), keep_depth=True)
    return FrameSource(
        path=source,
        image_paths=image_paths,
        first_frame=first_frame,
        frame_rate=None,
        declared_frame_count=len(image_paths),
    )


def write_frame(directory: Path, number: int, image: ImageArray) -> Path:
    """Write `image` as a PNG and return its path. Unlike `cv2.imwrite`, this raises `OSError` if the disk is full."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{number:06}.png"
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return path


def cache_decoded_frames(source: Path, transform: Callable[[ImageArray], ImageArray] | None = None) -> Path:
    """Return a directory of the frames of `source` after `transform`, cached in `KIT_HOME` by the video's digest."""
    cache_key = compute_cached_digest(source)[:32] + ("-plain" if transform is None else "")
    directory = get_data_directory() / "decoded" / f"v{DECODER_VERSION}" / cache_key
    if not directory.exists():
        # Frames from decoder version 1 are never reused, so they are deleted.
        shutil.rmtree(get_data_directory() / "decoded" / cache_key, ignore_errors=True)
        frame_source = open_frame_source(source)
        frame_source.require_free_space(directory, frame_source.declared_frame_count)
        with stage_directory(directory) as staging_directory:
            for number, frame in enumerate(frame_source.read_frames(), start=1):
                write_frame(staging_directory, number, transform(frame) if transform else frame)
    return directory


def require_empty_directory(destination: Path) -> None:
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise InputError(f"{destination} exists already, and was not modified. Choose another --out.")


@contextmanager
def stage_directory(destination: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `destination` on success, so no partial dataset is visible."""
    destination = destination.resolve()
    require_empty_directory(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    # A staging directory that is not locked belongs to a command that was killed.
    for stale_directory in destination.parent.glob(f"{STAGING_PREFIX}*"):
        with suppress(BusyError, OSError), lock_directory(stale_directory, timeout_s=0):
            shutil.rmtree(stale_directory)
    with (
        tempfile.TemporaryDirectory(
            prefix=STAGING_PREFIX, dir=destination.parent, ignore_cleanup_errors=True
        ) as parent,
        lock_directory(Path(parent)),
    ):
        staging_directory = Path(parent, destination.name)
        staging_directory.mkdir()
        yield staging_directory
        staging_directory.replace(destination)
