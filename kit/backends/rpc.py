"""The client side of the RPC protocol to a kit process in a container, in a QEMU guest or on a board.

Each message is one line of JSON, and any byte stream can be the transport. The client sends a `Job`, and the server
replies with its `BackendInfo`. For each `RunBatchRequest` that follows, the server sends events until those runs have
ended, and then an `ExitMessage`.
"""

import json
import queue
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from kit.backends.interface import EventHandler
from kit.base.errors import CheckError, InputError, KitError
from kit.base.serialization import Record
from kit.bundle.records import RunKey
from kit.data.sequence import DataSequence
from kit.runner.job import BackendEvent, BackendInfo, Job, RunResult

Source = TypeVar("Source")


class EventQueue(queue.SimpleQueue[tuple[Source, BackendEvent | BaseException | None]]):
    """Merges the events of several producer threads. A producer's last item is None, or the exception it raised."""

    def start_producer(self, source: Source, produce_events: Callable[[EventHandler], None]) -> None:
        """Call `produce_events` in a new thread, with a handler that queues each event together with `source`."""

        def run_producer() -> None:
            try:
                produce_events(lambda event: self.put((source, event)))
                self.put((source, None))
            except BaseException as error:
                self.put((source, error))

        threading.Thread(target=run_producer, daemon=True).start()


# The server sees the client's paths under this directory, so that they cannot shadow the server's system files.
HOST_DIRECTORY = "/host"


class RunBatchRequest(Record, frozen=True, kw_only=True, tag=True):
    keys: list[RunKey]
    sequences: list[DataSequence]  # only those that `keys` use, because the server has little memory


class ExitMessage(Record, frozen=True, kw_only=True, tag=True):
    exit_code: int
    error: str | None = None


def encode_message(message: Record | DataSequence) -> bytes:
    # Unlike msgspec's encoder, `json` can encode a file name that is not UTF-8.
    return json.dumps(msgspec.to_builtins(message, enc_hook=lambda array: array.tolist())).encode() + b"\n"


def decode_message(line: bytes, message_type: Any) -> Any:
    return msgspec.convert(json.loads(line), message_type, dec_hook=lambda _type, rows: np.array(rows, dtype=float))


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines in `chunks`, without their newlines. An unterminated last line is dropped."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield from map(bytes, lines)


class RpcSession:
    """A `Session` whose runs an RPC server executes."""

    def __init__(
        self, job: Job, send: Callable[[bytes], None], lines: Iterator[bytes], make_stop_error: Callable[[], KitError]
    ) -> None:
        """Send `job` and wait for the reply. `make_stop_error` returns the error to raise if `lines` ends early."""
        self._job = job
        self._send = send
        self._lines = lines
        self._make_stop_error = make_stop_error
        send(encode_message(job.replace_sequences([]).add_path_prefix(HOST_DIRECTORY)))
        remote_info: BackendInfo = self._receive()
        # Take the server's description of each method, but keep the local paths.
        resolved_methods = [
            replace(local, method=remote.method, unavailable_reason=remote.unavailable_reason)
            for local, remote in zip(job.resolved_methods, remote_info.resolved_methods, strict=True)
        ]
        self.backend_info = replace(remote_info, resolved_methods=resolved_methods)

    def run(self, keys: Collection[RunKey], emit_event: EventHandler) -> None:
        sequence_names = {key.sequence for key in keys}
        sequences = [sequence for sequence in self._job.dataset.sequences if sequence.name in sequence_names]
        remote_job = self._job.replace_sequences(sequences).add_path_prefix(HOST_DIRECTORY)
        self._send(encode_message(RunBatchRequest(keys=list(keys), sequences=remote_job.dataset.sequences)))
        while not isinstance(event := self._receive(), ExitMessage):
            emit_event(_to_local_paths(event) if isinstance(event, RunResult) else event)

    def _receive(self) -> Any:
        if (line := next(self._lines, None)) is None:
            raise self._make_stop_error()
        message = decode_message(line, BackendInfo | BackendEvent | ExitMessage)
        if isinstance(message, ExitMessage) and message.error:
            error_class = CheckError if message.exit_code == CheckError.exit_code else InputError
            raise error_class(message.error.replace(f"{HOST_DIRECTORY}/", "/"))
        if isinstance(message, ExitMessage) and message.exit_code:
            raise KeyboardInterrupt
        return message


def _to_local_paths(result: RunResult) -> RunResult:
    def strip_host_prefix(paths: list[str]) -> list[str]:
        return [path.removeprefix(HOST_DIRECTORY) for path in paths if path.startswith(f"{HOST_DIRECTORY}/")]

    return replace(
        result,
        files_read=strip_host_prefix(result.files_read),
        files_written=strip_host_prefix(result.files_written),
        external_cause=result.external_cause and result.external_cause.replace(f"{HOST_DIRECTORY}/", "/"),
    )
