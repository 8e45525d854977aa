"""The backend that executes runs on one board, or shards them across several boards of the same model."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kit.backends.docker.container import build_image_record, build_isolation_options
from kit.backends.docker.engine import Engine
from kit.backends.interface import EventHandler, Session
from kit.backends.rpc import HOST_DIRECTORY, EventQueue, RpcSession, encode_message, split_lines
from kit.backends.ssh import upload_manifest
from kit.backends.ssh.messages import JobRequest, ManifestEntry, get_job_request_path
from kit.backends.ssh.remote_engine import RemoteEngine
from kit.backends.ssh.tunnel import make_disconnection_error
from kit.base.errors import CheckError, InputError, KitError, format_truncated_list
from kit.base.files import compute_digest
from kit.base.text import extract_last_line, slugify
from kit.bundle.compatibility import find_machine_changes, format_field_changes
from kit.bundle.records import RunKey
from kit.data.sequence import DataSequence
from kit.runner import plan
from kit.runner.job import BackendEvent, Job, Message, Progress, RunResult

# The root directory from which CPU topology is read. It does not exist, so each logical CPU is treated as a separate
# physical core, which is correct for a Pi.
UNKNOWN_SYSTEM_ROOT = Path("/nonexistent")


class BoardSession:
    """Executes one job on one board, in batches of sequences that fit on the board's disk."""

    def __init__(self, remote: RemoteEngine, job: Job, image_id: str, emit_event: EventHandler) -> None:
        self.remote = remote
        self._job = job
        self._start_time = time.monotonic()
        self._method_files = upload_manifest.list_method_files(job.resolved_methods)
        identity = encode_message(replace(job.replace_sequences([]), time_limit_s=None)) + b"".join(
            map(encode_message, self._method_files)
        )
        self._job_id = compute_digest(identity + f"{image_id} {remote.owner}".encode())[:16]
        running_job_id = remote.find_running_job()
        if running_job_id not in (None, self._job_id):
            raise remote.make_busy_error()
        if running_job_id:
            emit_event(Message(f"Attaching to the runs on {remote.destination}."))
        else:
            self._start_job([], [], {}, emit_event)  # A job without runs only reports its `BackendInfo`.
        self._initial_rpc_session = self._open_rpc_session()
        image = build_image_record(remote.tag, image_id, remote.get_container())
        self.backend_info = replace(self._initial_rpc_session.backend_info, image=image)

    def run(self, keys: Collection[RunKey], emit_event: EventHandler) -> None:
        pending_keys = set(keys)

        def handle_event(event: BackendEvent) -> None:
            # The container's log also contains results that an earlier invocation has collected.
            if not isinstance(event, RunResult):
                emit_event(event)
            elif event.key in pending_keys:
                pending_keys.remove(event.key)
                emit_event(event)

        self._forward_events(self._initial_rpc_session, handle_event)
        sequence_names = {key.sequence for key in pending_keys}
        sequences = [sequence for sequence in self._job.dataset.sequences if sequence.name in sequence_names]
        frames = upload_manifest.find_required_frames(self._job, pending_keys)
        if self._job.time_limit_s:
            sequences.sort(key=lambda sequence: plan.compute_sampling_key(sequence.name, self._job))
        available_bytes = self.remote.board_info.capacity_bytes - upload_manifest.estimate_disk_usage_bytes(
            self._method_files
        )
        for batch in upload_manifest.split_into_batches(sequences, frames, available_bytes, self.remote.destination):
            if (remaining_s := self._compute_remaining_s()) is not None and remaining_s <= 0:
                break
            sequence_names = {sequence.name for sequence in batch}
            self._start_job(
                [key for key in keys if key in pending_keys and key.sequence in sequence_names],
                batch,
                frames,
                emit_event,
            )
            self._forward_events(self._open_rpc_session(), handle_event)

    def delete_job(self) -> None:
        """Delete the job's results from the board. Call this only once they are in the bundle."""
        self.remote.delete_job(self._job_id)

    def _compute_remaining_s(self) -> float | None:
        limit_s = self._job.time_limit_s
        return None if limit_s is None else limit_s - (time.monotonic() - self._start_time)

    def _start_job(
        self,
        keys: list[RunKey],
        sequences: list[DataSequence],
        frames: upload_manifest.FramesBySequence,
        emit_event: EventHandler,
    ) -> None:
        free_swap_bytes = self.remote.board_info.free_swap_bytes
        job = replace(self._job.replace_sequences(sequences), time_limit_s=self._compute_remaining_s())
        remote_job = job.add_path_prefix(HOST_DIRECTORY)
        request = encode_message(JobRequest(job=remote_job.replace_sequences([]), keys=keys)) + b"".join(
            map(encode_message, remote_job.dataset.sequences)
        )
        request_file = ManifestEntry(get_job_request_path(self._job_id), compute_digest(request), len(request))
        frame_files = upload_manifest.list_frame_files(path for sequence in sequences for path in frames[sequence.name])
        self.remote.sync_files(
            [*self._method_files, *frame_files, request_file],
            {request_file.path: request},
            lambda text: emit_event(Message(text)),
        )
        options = build_isolation_options(
            job, range(self.remote.engine.cpu_count), free_swap_bytes, UNKNOWN_SYSTEM_ROOT
        )
        self.remote.start_job(self._job_id, options | self.remote.get_mailbox_options())

    def _open_rpc_session(self) -> RpcSession:
        """Read the container's log from its first line. No message is sent: it reads its request from a file."""
        self._log_stream = self.remote.get_container().logs(stdout=True, stderr=False, stream=True, follow=True)
        return RpcSession(self._job, lambda _message: None, split_lines(self._log_stream), self._make_stop_error)

    def _forward_events(self, rpc_session: RpcSession, emit_event: EventHandler) -> None:
        # If SSH cannot forward the Docker socket, each open connection is a process on the board.
        self.remote.engine.close_idle_connections()
        rpc_session.run([], emit_event)
        with suppress(OSError):  # The container has exited, so the other end may have closed first.
            self._log_stream.close()
        self.remote.get_container().wait()

    def _make_stop_error(self) -> KitError:
        if self.remote.get_container().status == "running":
            return make_disconnection_error(self.remote.destination)
        cause = extract_last_line(self.remote.get_container().logs(stdout=False, stderr=True)) or "it was killed"
        return CheckError(
            f"The runs on {self.remote.destination} stopped early ({cause}). Repeat the command to resume."
        )


class SshBackend:
    emulated = counts_instructions = False
    system_root = UNKNOWN_SYSTEM_ROOT

    def __init__(self, remotes: list[RemoteEngine], local_engine: Engine, flavour: str) -> None:
        self._remotes = remotes
        self._local_engine = local_engine
        self.name = f"{flavour}-board"
        self.allowed_cpus = list(range(min(remote.engine.cpu_count for remote in remotes)))

    @contextmanager
    def start(self, job: Job, emit_event: EventHandler) -> Iterator[Session]:
        """Open a session on each board. Unlike with other backends, the runs continue after this process exits."""
        sessions = []
        for remote in self._remotes:
            with remote.engine.translate_errors():
                image_id = remote.upload_image(self._local_engine, lambda text: emit_event(Message(text)))
                sessions.append(BoardSession(remote, job, image_id, emit_event))
            if differences := format_field_changes(
                find_machine_changes(sessions[0].backend_info.machine, sessions[-1].backend_info.machine)
            ):
                raise InputError(
                    f"{remote.destination} differs from {self._remotes[0].destination} "
                    f"({format_truncated_list(differences, 3, '; ')}), so they cannot share a bundle. "
                    "Configure them identically, or run the command once for each."
                )
        machine = sessions[0].backend_info.machine
        self.name += f"-{slugify(machine.board or machine.cpu_model or machine.architecture)}"
        try:
            yield _ShardedSession(job, sessions)
        except KeyboardInterrupt:
            for destination in (remote.destination for remote in self._remotes):
                emit_event(Message(f"Any runs on {destination} continue. `kit board stop {destination}` stops them."))
            raise


class _ShardedSession:
    def __init__(self, job: Job, sessions: list[BoardSession]) -> None:
        self.backend_info = sessions[0].backend_info
        self._job = replace(job, resolved_methods=self.backend_info.resolved_methods)
        self._sessions = sessions

    def run(self, keys: Collection[RunKey], emit_event: EventHandler) -> None:
        # Sharding all the job's runs, not only `keys`, gives each board the same shard when the command is repeated.
        tasks = plan.list_all_tasks(self._job, plan.create_suite(self._job))
        requested_keys = set(keys)
        events = EventQueue[BoardSession]()
        for shard_number, session in enumerate(self._sessions, start=1):
            shard = plan.select_shard(tasks, shard_number, len(self._sessions))
            shard_keys = [task.key for task in shard if task.key in requested_keys]
            events.start_producer(session, partial(_run_shard, session, shard_keys))
        progress_by_board: dict[BoardSession, Progress] = {}
        failures: list[KitError] = []
        active_count = len(self._sessions)
        while active_count:
            session, event = events.get()
            if isinstance(event, Progress):
                progress_by_board[session] = event
                emit_event(_merge_progress(list(progress_by_board.values())))
            elif isinstance(event, RunResult | Message):
                emit_event(event)
            elif event is None:
                active_count -= 1
                with session.remote.engine.translate_errors():
                    session.delete_job()
            elif isinstance(event, KitError):
                active_count -= 1
                failures.append(event)
                if active_count:
                    emit_event(Message(f"{session.remote.destination} has failed. The other boards continue."))
            else:
                raise event
        if failures and len(self._sessions) > 1:
            raise CheckError(f"{failures[0]} Without that board, the same command completes the bundle on the others.")
        if failures:
            raise failures[0]


def _run_shard(session: BoardSession, keys: list[RunKey], emit_event: EventHandler) -> None:
    try:
        with session.remote.engine.translate_errors():
            session.run(keys, emit_event)
    except KeyboardInterrupt:  # `RpcSession` raises this if the kit's process on the board was terminated.
        raise CheckError(
            f"The runs on {session.remote.destination} were stopped. Repeat the command to resume."
        ) from None


def _merge_progress(reports: list[Progress]) -> Progress:
    return replace(
        reports[0],
        completed_fraction=sum(report.completed_fraction for report in reports) / len(reports),
        remaining_s=max(report.remaining_s or 0 for report in reports) or None,
        running=[label for report in reports for label in report.running],
    )
