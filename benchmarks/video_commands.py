"""Times the commands that process frames, on the shortest and the longest sequence, and the overhead of Docker."""

from pathlib import Path

from benchmarks.harness import KIT_COMMAND, measure_command, print_result
from benchmarks.run_overhead import detect_docker_arguments
from kit.base.images import read_image
from kit.data.sequence import Dataset
from kit.data.video_writer import open_video_writer

UNTHROTTLED_FPS = 10_000


def measure_video_commands(dataset: Dataset, scratch: Path) -> None:
    by_length = sorted(dataset.sequences, key=lambda sequence: len(sequence.frames))
    durations_s: dict[str, list[float]] = {}
    for sequence in (by_length[0], by_length[-1]):
        video = scratch / f"{sequence.name}.mp4"
        imported = scratch / sequence.name
        with open_video_writer(video, 30) as write_frame:
            for path in sequence.frames:
                write_frame(read_image(path))
        box = ",".join(f"{value:g}" for value in sequence.truth[0])
        commands: dict[str, tuple[object, ...]] = {
            "data first-box": ("data", "first-box", video, "--out", f"{imported}.png"),
            "data import": ("data", "import", video, "--box", box, "--out", imported),
            "data verify": ("data", "verify", imported),
            "data lock": ("data", "lock", imported, "--force"),
            "live, unpaced": ("live", video, "-t", "lite", "--box", box, "--fps", UNTHROTTLED_FPS),
            "live --video": (
                "live",
                video,
                "-t",
                "lite",
                "--box",
                box,
                "--fps",
                500,
                "--video",
                f"{imported}-live.mp4",
            ),
            "run --protocol restart": (
                "run",
                imported,
                "-t",
                "lite",
                "--protocol",
                "restart",
                "--out",
                f"{imported}-restart",
            ),
            "run -t lite": ("run", imported, "-t", "lite", "--out", f"{imported}-native"),
            "show --video": ("show", f"{imported}-native", "--dataset", imported, "--video", f"{imported}-boxes.mp4"),
        }
        commands["report, with frames"] = (
            "report",
            f"{imported}-native",
            "--dataset",
            imported,
            "--out",
            f"{imported}-site",
        )
        if docker_arguments := detect_docker_arguments():
            commands["run -t lite, in Docker"] = (
                "run",
                imported,
                "-t",
                "lite",
                "--out",
                f"{imported}-docker",
                *docker_arguments,
            )
        for name, arguments in commands.items():
            durations_s.setdefault(name, []).append(measure_command(*KIT_COMMAND, *arguments).duration_s)
    for name, (short_s, long_s) in durations_s.items():
        print_result(
            f"kit {name}: {len(by_length[0].frames)} and {len(by_length[-1].frames):,} frames",
            f"{short_s:.1f} s, {long_s:.1f} s",
        )
