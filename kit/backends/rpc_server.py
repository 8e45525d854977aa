"""The server side of the protocol in `rpc.py`, on stdin and stdout. It is the main process of a container or guest."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from kit.backends.rpc import ExitMessage, RunBatchRequest, decode_message, encode_message, split_lines
from kit.base.errors import KitError, convert_os_error
from kit.base.serialization import Record
from kit.runner.executor import JobExecutor
from kit.runner.job import Job

INTERRUPTED_EXIT_CODE = 130


def send_message(message: Record) -> None:
    with suppress(OSError):
        sys.stdout.buffer.write(encode_message(message))
        sys.stdout.buffer.flush()


def _read_requests(requests: "queue.SimpleQueue[bytes]") -> None:
    """Queue the lines of stdin. Terminate this process at EOF, which also occurs if the client is killed."""
    for line in split_lines(iter(lambda: os.read(0, 2**16), b"")):
        requests.put(line)
    os.kill(os.getpid(), signal.SIGTERM)


def run_and_capture_exit(function: Callable[[], None]) -> ExitMessage:
    try:
        function()
    except KeyboardInterrupt:
        return ExitMessage(exit_code=INTERRUPTED_EXIT_CODE)
    except (KitError, OSError) as exception:
        error = convert_os_error(exception) if isinstance(exception, OSError) else exception
        return ExitMessage(exit_code=error.exit_code, error=str(error))
    return ExitMessage(exit_code=0)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PID 1 ignores a signal that has no handler.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    executor = JobExecutor(decode_message(requests.get(), Job))
    send_message(executor.backend_info)
    while True:
        request: RunBatchRequest = decode_message(requests.get(), RunBatchRequest)
        executor.set_sequences(request.sequences)
        executor.run(request.keys, send_message)
        send_message(ExitMessage(exit_code=0))


if __name__ == "__main__":
    exit_message = run_and_capture_exit(main)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    send_message(exit_message)
    sys.exit(exit_message.exit_code)
