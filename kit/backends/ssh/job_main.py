"""The entry point of the detached container that executes a job on the board. Its one argument is the job's ID.

It writes the same messages as `rpc_server`, to Docker's log, so it needs no connection to the host. It also saves each
result on the board, and sends the saved results again when the job is restarted, such as after a power failure.
"""

import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from kit.backends.rpc import decode_message, encode_message
from kit.backends.rpc_server import run_and_capture_exit, send_message
from kit.backends.ssh.messages import FILES_DIRECTORY, RUNS_DIRECTORY, JobRequest, get_job_request_path
from kit.base.files import compute_digest, write_atomically
from kit.base.serialization import encode_canonical_json
from kit.bundle.records import RunKey
from kit.data.sequence import DataSequence
from kit.runner.executor import JobExecutor
from kit.runner.job import BackendEvent, Progress, RunResult

PROGRESS_INTERVAL_S = 3.0  # This limits writes to the log, which is on the SD card.


class _PackedPaths(Sequence[str]):
    """Paths stored as a common prefix and an array of suffixes. As `str` objects, OTB-100's frame paths take 9 MiB."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._prefix = os.path.commonprefix(list(paths))  # noqa: RUF071
        self._suffixes = np.array([os.fsencode(path.removeprefix(self._prefix)) for path in paths], dtype=bytes)

    def __len__(self) -> int:
        return len(self._suffixes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[item_index] for item_index in range(len(self))[index]]
        return self._prefix + os.fsdecode(self._suffixes[index])


def main() -> None:
    job_id = sys.argv[1]
    with open(FILES_DIRECTORY + get_job_request_path(job_id), "rb") as lines:
        request: JobRequest = decode_message(next(lines), JobRequest)
        sequences = {
            sequence.name: replace(sequence, frames=_PackedPaths(sequence.frames))
            for sequence in (decode_message(line, DataSequence) for line in lines)
        }
    executor = JobExecutor(request.job.replace_sequences(list(sequences.values())))
    last_progress_time = 0.0

    def get_result_path(key: RunKey) -> Path:
        sequence = sequences[key.sequence]
        identity = [key, sequence.frames_digest, sequence.truth_digest, executor.backend_info.machine.governor]
        return Path(RUNS_DIRECTORY, job_id, compute_digest(encode_canonical_json(identity)))

    def handle_event(event: BackendEvent) -> None:
        nonlocal last_progress_time
        if isinstance(event, RunResult) and not event.external_cause:
            write_atomically(get_result_path(event.key), encode_message(event))
        if isinstance(event, Progress):
            if time.monotonic() - last_progress_time < PROGRESS_INTERVAL_S:
                return
            last_progress_time = time.monotonic()
        send_message(event)

    send_message(executor.backend_info)
    for result_path in filter(Path.exists, map(get_result_path, request.keys)):
        send_message(decode_message(result_path.read_bytes(), RunResult))
    executor.run([key for key in request.keys if not get_result_path(key).exists()], handle_event)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PID 1 ignores a signal that has no handler.
    send_message(run_and_capture_exit(main))
