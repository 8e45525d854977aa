"""The `kit data` commands, which list, fetch, verify, pin and create datasets."""

import re
from pathlib import Path
from typing import Annotated

import typer

from kit.base.errors import InputError
from kit.base.text import replace_control_characters
from kit.cli import options as cli_options
from kit.cli.output import log_message, print_tables
from kit.suites.defaults import TRACKING_DATASET

app = typer.Typer(no_args_is_help=True, help="List, fetch, verify, pin and create datasets.")
Source = Annotated[Path, typer.Argument(metavar="SOURCE", help="A video, or a directory of images.")]
DatasetName = Annotated[
    str, typer.Argument(metavar="NAME", help="A dataset or model from `kit data list`, or a directory.")
]


@app.command("list")
def list_data() -> None:
    """Show the named datasets and models."""
    from kit.analysis.table import Table
    from kit.data import data_directory, inventory

    cells = [
        [item.name, item.kind, item.description, item.pinning, item.presence] for item in inventory.list_inventory()
    ]
    notes = [
        "First fetch: no checksum is published, so files are pinned when they are first downloaded.",
        f"Stored in {data_directory.get_data_directory()}",
    ]
    print_tables(
        [
            Table(
                title="Datasets and models",
                headings=["Name", "Kind", "What", "Pinned by", "Here"],
                cells=cells,
                notes=notes,
                text_column_count=5,
            )
        ]
    )


@app.command()
def fetch(
    name: DatasetName,
    sequences: cli_options.Sequences = None,
    local_copy: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Use your own copy, in place.")
    ] = None,
) -> None:
    """Download a dataset or model, or register a local copy of it."""
    from kit.cli.progress import show_item_progress
    from kit.data.fetch import fetch_entry, register_local_copy
    from kit.suites.registry import list_suite_layouts

    if local_copy:
        register_local_copy(name, list_suite_layouts(), local_copy, sequences or ())
    else:
        with show_item_progress() as progress:
            fetch_entry(name, list_suite_layouts(), sequences or (), progress, log_message)
    print(f"{name} is ready.")


@app.command("verify")
def verify_data(name: DatasetName = TRACKING_DATASET, sequences: cli_options.Sequences = None) -> None:
    """Read every file again and compare it with its pinned checksum."""
    from kit.data import data_directory, inventory, lockfile, resolve, verify
    from kit.suites.registry import list_suite_layouts

    if name in lockfile.load_effective_lock().models:
        files = inventory.verify_model(name, data_directory.find_storage_directory(name), force_rehash=True)
        print(f"{name}: {len(files)} files match their pins.")
        return
    location = resolve.locate_dataset(name, list_suite_layouts())
    verify.ensure_rendered(location)
    dataset = verify.load_dataset(location, sequences or (), force_rehash=True)
    status = {
        "lock": "match the lock",
        "first_fetch": "match what was pinned at first fetch",
        "none": "are readable, but in no lock; `kit data lock` pins them",
    }[dataset.pinning]
    frame_count = sum(len(sequence.frames) for sequence in dataset.sequences)
    label = f"{name} (rendered)" if dataset.rendered else name
    print(f"{label}: {len(dataset.sequences)} sequences, {frame_count:,} frames {status}.")


@app.command()
def lock(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A directory of sequences, or one sequence.")],
    force: Annotated[bool, typer.Option("--force", help="Accept changes since it was last pinned.")] = False,
) -> None:
    """Pin a directory, so that any later change to it stops a run."""
    from kit.data.lock_writer import write_directory_lockfile
    from kit.suites.registry import list_suite_layouts

    print(f"Pinned in {write_directory_lockfile(directory, list_suite_layouts(), force)}")


def _parse_frame_range(text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})?-(\d{1,9})?", text)
    if not match or not 1 <= (first := int(match[1] or 1)) < (last := int(match[2] or 10**9)):
        raise InputError(f"--frames {text} is not a range of two or more frames. Write it like 100-400, or 100-.")
    return range(first - 1, last)


def _parse_frame_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    width, height = map(round, cli_options.parse_numbers(text, 2, "--size"))
    if min(width, height) < 16:
        raise InputError(f"--size {text} is too small to track in. Give at least 16x16.")
    return width, height


@app.command("import")
def import_video(
    source: Source,
    out: cli_options.OutputDataset,
    boxes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of labels, or a directory of YOLO labels.")
    ] = None,
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="table, mot, nfs, darklabel, cvat, yolo, coco, label-studio or anti-uav. [default: guessed]",
        ),
    ] = None,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Only the first frame's box, counting pixels from 0.")
    ] = None,
    origin: Annotated[
        int | None, typer.Option(metavar="0|1", min=0, max=1, help="The coordinate of the top-left pixel.")
    ] = None,
    first_frame: Annotated[
        int | None, typer.Option(metavar="N", help="The number of the first frame in the labels.")
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(metavar="F", min=0.01, max=9999, help="The frame rate. [default: the video's, or 30]"),
    ] = None,
    frames: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Keep only these frames, counting from 1.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Shrink the frames to fit within this size.")] = None,
) -> None:
    """Create a locked tracking dataset from your video and boxes."""
    from kit.cli.progress import show_item_progress
    from kit.suites.tracking.data import dataset_import
    from kit.suites.tracking.data.labels.annotations import ReaderHints

    import_options = dataset_import.ImportOptions(
        frame_range=_parse_frame_range(frames), max_size=_parse_frame_size(size), frame_rate=fps
    )
    if boxes and not box:
        annotations = dataset_import.read_labels(
            source, boxes, ReaderHints(origin=origin, first_frame_number=first_frame), format_name
        )
    elif box and not boxes:
        frame_index = import_options.frame_range.start if import_options.frame_range else 0
        annotations = dataset_import.make_single_box_annotations(
            cli_options.parse_numbers(box, 4, "--box"), origin or 0, frame_index
        )
    else:
        raise InputError("Give either --boxes FILE or --box X,Y,W,H. `kit data first-box` helps you find that box.")
    with show_item_progress() as progress:
        lines = dataset_import.import_frame_source(source, annotations, out, import_options, progress)
    print(replace_control_characters("\n".join(lines)))


@app.command("first-box")
def write_first_box_preview(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="FILE", help="An .html page to draw in, or a .png with a grid.")],
    frame: Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help="The frame to show, counting from 1.")] = 1,
) -> None:
    """Show a frame, so that you can find the --box for `kit data import`."""
    from kit.suites.tracking.data.previews import write_first_frame

    print(replace_control_characters(write_first_frame(source, frame, out)))


@app.command()
def annotate(
    source: Source,
    markers: Annotated[
        list[str],
        typer.Option("--marker", metavar="X,Y", help="A ball in the first frame. Four, clockwise from the top left."),
    ],
    out: cli_options.OutputDataset,
    size: Annotated[str, typer.Option(metavar="WxH", help="The distances between the balls' centres.")] = "330.2x266.7",
    margin: Annotated[
        float, typer.Option(metavar="M", help="The distance from the centres to the scored area, in --size's unit.")
    ] = 63.5,
    camera: Annotated[
        str | None, typer.Option(metavar="FX,FY,CX,CY,K1,K2,P1,P2", help="Remove lens distortion first.")
    ] = None,
) -> None:
    """Create a planar dataset from your video of a flat target with four coloured balls."""
    import numpy as np

    from kit.cli.progress import show_item_progress
    from kit.suites.features.annotate.dataset import OVERLAY_FILE, REJECTED_FRAMES_FILE, annotate_video
    from kit.suites.features.annotate.plane_tracker import TargetGeometry
    from kit.suites.features.undistortion import CameraIntrinsics

    if len(markers) != 4:
        raise InputError(f"There are {len(markers)} markers. Give --marker four times, clockwise from the top left.")
    marker_positions = np.array([cli_options.parse_numbers(marker, 2, "--marker") for marker in markers])
    width, height = cli_options.parse_numbers(size, 2, "--size")
    intrinsics = None
    if camera:
        fx, fy, cx, cy, *distortion = cli_options.parse_numbers(camera, 8, "--camera")
        intrinsics = CameraIntrinsics((fx, fy), (cx, cy), tuple(distortion))
    with show_item_progress() as progress:
        frame_count, rejected_count = annotate_video(
            source, marker_positions, TargetGeometry(width, height, margin), intrinsics, out, progress
        )
    rejected_path = out / REJECTED_FRAMES_FILE
    print(f"{frame_count} frames; {rejected_count} are rejected and not scored (see {rejected_path}).")
    print(f"Check {out / OVERLAY_FILE} visually.")


@app.command()
def render(
    textures: Annotated[list[Path], typer.Argument(metavar="PHOTO...", help="Photographs to use as textures.")],
    out: cli_options.OutputDataset,
    small: Annotated[bool, typer.Option("--small", help="Render only the small version of the testbed.")] = False,
) -> None:
    """Render the planar testbed with your own photographs."""
    from kit.suites.features.testbed.render import render_photographs

    render_photographs(textures, out, small)
    print(f"Rendered {out}.")
