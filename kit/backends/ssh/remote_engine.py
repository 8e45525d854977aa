"""The host's operations on one board's Docker engine: upload the image and files, and manage the kit's container."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

from docker.errors import NotFound
from docker.types import LogConfig, Mount

from kit.backends.docker.container import ContainerStreams, build_mailbox_options
from kit.backends.docker.engine import SOURCE_LABEL, Engine, find_image, format_image_tag
from kit.backends.rpc import ExitMessage, decode_message, encode_message
from kit.backends.spec import MessageHandler
from kit.backends.ssh.messages import (
    BOARD_DEVICE_DIRECTORY,
    FILES_DIRECTORY,
    FILES_VOLUME,
    RUNS_DIRECTORY,
    RUNS_VOLUME,
    BoardInfo,
    CheckResults,
    DeleteJob,
    GetBoardInfo,
    ManifestEntry,
    MissingFiles,
    RunChecks,
    SyncFiles,
)
from kit.backends.ssh.tunnel import connect_board_engine
from kit.backends.system_checks import CheckResult
from kit.base.errors import BusyError, CheckError, InputError
from kit.base.files import compute_digest
from kit.base.serialization import Record
from kit.base.text import extract_last_line
from kit.base.units import MIB, format_size

# The fixed name allows only one container per board, so two commands cannot disturb each other's runs.
CONTAINER_NAME = "tracker-kit"
JOB_LABEL = "tracker-kit.job"
# The JOB_LABEL of a container that runs `agent.py` is this prefix followed by `RemoteEngine.owner`, not a job ID.
AGENT_LABEL_PREFIX = "keeper"
# Reattaching reads the log from its first line, so these override any rotation in the daemon's `log-opts`.
UNROTATED_LOG_OPTIONS = {"max-size": "1000g", "max-file": "1", "compress": "false"}


def _build_volume_mounts(files_are_read_only: bool) -> list[Mount]:
    return [Mount(FILES_DIRECTORY, FILES_VOLUME, read_only=files_are_read_only), Mount(RUNS_DIRECTORY, RUNS_VOLUME)]


class RemoteEngine:
    def __init__(
        self, destination: str, engine: Engine, flavour: str = "stock", owner: str = "", architecture: str | None = None
    ) -> None:
        """`owner` is as in `BackendSpec.open_backend`. `architecture` overrides that of the board."""
        self.owner = compute_digest(os.fsencode(owner))[:16]
        self.destination = destination
        self.engine = engine
        self._flavour = flavour
        self._client = engine.client
        # A 32-bit OS may run a 64-bit kernel, so use the architecture of Docker's binary.
        if (board_architecture := self._client.version()["Arch"]) not in ("amd64", "arm64"):
            raise InputError(
                f"{destination} runs {board_architecture}, for which there is no image. Install the 64-bit OS."
            )
        self._architecture = architecture or board_architecture
        self.tag = format_image_tag(self._architecture, flavour)

    def upload_image(self, local_engine: Engine, log_message: MessageHandler) -> str:
        """Upload the image unless the board has it, and return its ID in `local_engine`."""
        image = local_engine.client.images.get(find_image(local_engine, self._architecture, self._flavour))
        if not self._has_image(image):
            log_message(f"Sending the image to {self.destination}: {format_size(image.attrs['Size'])}.")
            self._client.images.load(_compress_chunks(image.save(named=self.tag)))
            if not self._has_image(image):
                raise CheckError(
                    f"{self.tag} is incomplete on {self.destination} after the upload. Repeat the command."
                )
        return str(image.id)

    def _has_image(self, image: Any) -> bool:
        """Compare layers and labels, because Docker's classic and containerd image stores compute different IDs."""
        with suppress(NotFound):
            remote_image = self._client.images.get(self.tag)
            return bool(remote_image.attrs["RootFS"] == image.attrs["RootFS"] and remote_image.labels == image.labels)
        return False

    def find_running_job(self) -> str | None:
        """Return the ID of the running job, or None. Remove a stopped or stale container of an earlier invocation."""
        with suppress(NotFound):
            container = self._client.containers.get(CONTAINER_NAME)
            if JOB_LABEL not in container.labels:
                raise InputError(f"{self.destination} has an unrelated container named {CONTAINER_NAME}. Rename it.")
            # A running agent of this owner is stale: it is waiting on a dropped connection.
            if container.status == "running" and container.labels[JOB_LABEL] != AGENT_LABEL_PREFIX + self.owner:
                return str(container.labels[JOB_LABEL])
            container.remove(force=True)
        return None

    def make_busy_error(self) -> BusyError:
        return BusyError(
            f"{self.destination} is executing another command's runs. Repeat that command to attach to them, "
            f"or run `kit board stop {self.destination}`."
        )

    def _create_container(self, module: str, job_id: str, **options: Any) -> Any:
        if self.find_running_job():
            raise self.make_busy_error()
        return self._client.containers.create(
            self.tag,
            name=CONTAINER_NAME,
            entrypoint=["python3", "-m", f"{__package__}.{module}", job_id],
            labels={JOB_LABEL: job_id},
            **options,
        )

    @contextmanager
    def _run_agent(self, request: Record, user: str | None = "0", **options: Any) -> Iterator[ContainerStreams]:
        container = self._create_container(
            "agent",
            AGENT_LABEL_PREFIX + self.owner,
            mounts=[
                *_build_volume_mounts(files_are_read_only=False),
                Mount(BOARD_DEVICE_DIRECTORY, "/dev", "bind", read_only=True),
            ],
            user=user,
            network_mode="none",
            stdin_open=True,
            log_config=LogConfig(type="none"),
            **options,
        )
        with ExitStack() as stack:
            agent = ContainerStreams(container, stack)
            agent.send(encode_message(request))
            yield agent
            self._read_response(agent, ExitMessage)
        container.remove(force=True)

    def _read_response(self, agent: ContainerStreams, response_type: type) -> Any:
        if (line := next(agent.stdout_lines, None)) is None:
            self._client.ping()  # This raises an error if the cause is a dropped connection.
            raise CheckError(
                f"{self.destination} stopped responding ({extract_last_line(agent.stderr_tail)}). Repeat the command."
            )
        response = decode_message(line, response_type | ExitMessage)
        if isinstance(response, ExitMessage) and response.error:
            raise CheckError(f"On {self.destination}: {response.error}")
        return response

    @cached_property
    def board_info(self) -> BoardInfo:
        with self._run_agent(GetBoardInfo()) as agent:
            board_info: BoardInfo = self._read_response(agent, BoardInfo)
        return board_info

    def get_mailbox_options(self) -> dict[str, list[str]]:
        # A rootless engine cannot give a container the board's groups.
        return {} if self.engine.rootless else build_mailbox_options(self.board_info.mailbox_devices)

    def run_checks(self) -> list[CheckResult]:
        """Check the board with the user, groups and devices of the container that executes runs."""
        with self._run_agent(RunChecks(), user=None, cap_drop=["ALL"], **self.get_mailbox_options()) as agent:
            return list(self._read_response(agent, CheckResults).results)

    def sync_files(
        self, files: list[ManifestEntry], contents_by_path: Mapping[str, bytes], log_message: MessageHandler
    ) -> None:
        """Upload the `files` that the board has not cached. `contents_by_path` holds those that are not on disk."""
        files_by_digest = {file.digest: file for file in files}
        with self._run_agent(SyncFiles(files=list({file.path: file for file in files}.values()))) as agent:
            missing_files = [files_by_digest[digest] for digest in self._read_response(agent, MissingFiles).digests]
            if file_sizes := [file.size_bytes for file in missing_files if file.path not in contents_by_path]:
                log_message(
                    f"Sending {len(file_sizes):,} file(s) to {self.destination}: {sum(file_sizes) / MIB:,.1f} MiB."
                )
            for file in missing_files:
                for chunk in [contents_by_path[file.path]] if file.path in contents_by_path else _read_chunks(file):
                    agent.send(chunk)

    def delete_job(self, job_id: str) -> None:
        with self._run_agent(DeleteJob(job_id=job_id)):
            pass

    def start_job(self, job_id: str, options: dict[str, Any]) -> None:
        self._create_container(
            "job_main",
            job_id,
            mounts=_build_volume_mounts(files_are_read_only=True),
            log_config=LogConfig(type="json-file", config=UNROTATED_LOG_OPTIONS),
            **options,
        ).start()

    def get_container(self) -> Any:
        return self._client.containers.get(CONTAINER_NAME)

    def stop_job(self) -> bool:
        """Stop any job, and return whether one was running. Its results stay on the board until they are collected."""
        if was_running := self.find_running_job() is not None:
            self.get_container().stop()
            self.find_running_job()  # This removes the stopped container.
        return was_running

    def remove_all_resources(self) -> None:
        self.stop_job()
        for name in (FILES_VOLUME, RUNS_VOLUME):
            with suppress(NotFound):
                self._client.volumes.get(name).remove()
        # An image that a newer one has replaced has lost its tag, but not its label.
        for image in self._client.images.list(filters={"label": SOURCE_LABEL}):
            self._client.images.remove(image.id, force=True)


@contextmanager
def connect_remote_engine(destination: str, ssh_flags: Sequence[str] = (), **options: str) -> Iterator[RemoteEngine]:
    with connect_board_engine(destination, ssh_flags) as engine:
        yield RemoteEngine(destination, engine, **options)


def _compress_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a gzip stream, which `docker load` accepts. A Pi's network is slower than the compression."""
    compressor = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


def _read_chunks(file: ManifestEntry) -> Iterator[bytes]:
    """Yield exactly `file.size_bytes` bytes, padded with zeros. The board detects a changed file by its digest."""
    with open(file.path, "rb") as stream:
        for offset in range(0, file.size_bytes, MIB):
            length = min(MIB, file.size_bytes - offset)
            yield stream.read(length).ljust(length, b"\0")
