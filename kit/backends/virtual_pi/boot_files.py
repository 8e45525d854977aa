"""Build the files that a guest boots from, a kernel and a disk made from the Docker image, and cache them."""

import io
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from kit.backends.docker.engine import Engine
from kit.backends.rpc import HOST_DIRECTORY
from kit.backends.virtual_pi.host_tools import MKE2FS, find_program
from kit.base.errors import InputError
from kit.base.files import compute_digest
from kit.base.output_directory import lock_directory
from kit.base.text import extract_last_line

BUILD_TIMEOUT_S = 1800  # also the time to wait for another process that is building the same files
DISK_BYTES = 2 * 2**30  # The file is sparse.
# A fixed hash seed gives every build the same directory indexes, and so the same instruction counts for path lookups.
FILESYSTEM_UUID = "00000000-0000-4000-8000-000000000000"
PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


@dataclass(frozen=True, kw_only=True)
class BootFiles:
    kernel: Path
    initramfs: Path
    kernel_version: str  # of Debian's package
    disk: Path


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("tracker-kit") / "virtual-pi"


def ensure_boot_files(engine: Engine, image_id: str, flavour: str, log_message: Callable[[str], None]) -> BootFiles:
    build_script, init_script = (
        Path(__file__).with_name(name).read_text() for name in ("make-boot-files.sh", "init.sh")
    )
    kernel_directory = get_cache_directory() / f"kernel-{compute_digest((build_script + init_script).encode())[:12]}"
    disk = get_cache_directory() / f"{flavour}-{image_id.removeprefix('sha256:')[:12]}.ext4"
    with lock_directory(get_cache_directory(), BUILD_TIMEOUT_S):
        if not kernel_directory.exists():
            log_message("Fetching the virtual Pi's kernel from Debian. This happens once, and takes about a minute.")
            with _create_atomically(kernel_directory) as temporary_path:
                _fetch_kernel(engine, image_id, ["-c", build_script, "sh", init_script], temporary_path)
        if not disk.exists():
            log_message("Building the virtual Pi's disk from the image.")
            for stale_disk in get_cache_directory().glob(f"{flavour}-{'?' * 12}.ext4"):
                stale_disk.unlink()
            with _create_atomically(disk) as temporary_path:
                _make_disk(engine, image_id, temporary_path)
    return BootFiles(
        kernel=kernel_directory / "kernel",
        initramfs=kernel_directory / "initramfs",
        kernel_version=(kernel_directory / "kernel-version").read_text().strip(),
        disk=disk,
    )


@contextmanager
def _create_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path and then rename it to `target`, so that a killed process leaves no incomplete `target`."""
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=target.parent) as directory:
        yield Path(directory, "boot-files")
        os.sync()
        Path(directory, "boot-files").rename(target)


def _fetch_kernel(engine: Engine, image_id: str, command: list[str], directory: Path) -> None:
    proxies = {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ}
    options = {"entrypoint": "sh", "command": command, "user": "0", "network_mode": "host", "environment": proxies}
    with engine.create_temporary_container(image_id, **options) as container:
        container.start()
        if container.wait(timeout=BUILD_TIMEOUT_S)["StatusCode"]:
            raise InputError(
                f"The virtual Pi's kernel could not be fetched: {extract_last_line(container.logs())}. "
                "Check the network, and run `kit doctor --on virtual-pi`."
            )
        with tarfile.open(fileobj=io.BytesIO(b"".join(container.get_archive("/boot-files")[0]))) as archive:
            directory.mkdir()
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    (directory / Path(member.name).name).write_bytes(content.read())


def _make_disk(engine: Engine, image_id: str, disk: Path) -> None:
    tree = disk.with_name("tree")
    (tree / HOST_DIRECTORY.lstrip("/")).mkdir(parents=True)
    with (
        engine.create_temporary_container(image_id) as container,
        tempfile.TemporaryFile(dir=disk.parent) as exported,
    ):
        exported.writelines(container.export())
        exported.seek(0)
        _run_disk_command(
            "tar", "--extract", "--no-same-owner", "--exclude=dev/*", "--file=-", "--directory", tree, stdin=exported
        )
    filesystem_options = f"-t ext4 -b 4096 -O ^has_journal -U {FILESYSTEM_UUID} -E hash_seed={FILESYSTEM_UUID}".split()
    size_bytes = max(DISK_BYTES, 2 * engine.client.images.get(image_id).attrs["Size"])
    _run_disk_command(find_program(MKE2FS), "-q", *filesystem_options, "-d", tree, disk, f"{size_bytes // 1024}k")


def _run_disk_command(*command: str | Path, stdin: Any = subprocess.DEVNULL) -> None:
    result = subprocess.run(command, stdin=stdin, capture_output=True)
    if result.returncode:
        raise InputError(
            f"The virtual Pi's disk could not be built: {extract_last_line(result.stderr)}. "
            f"Keep 2 GB free in {get_cache_directory()}."
        )
