"""The process of a TraX program, and the exchange of messages on its standard streams.

Every wait also reads both output streams, so a program never blocks on a full pipe while the kit waits for it.
"""

import fcntl
import os
import re
import select
import signal
import subprocess
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple, cast

from kit.system import process_tree

MESSAGE_PREFIX = b"@@TRAX:"
OUTPUT_TAIL_BYTES = 2000
MAX_MESSAGE_BYTES = 16 * 2**20  # A run-length encoded mask is the longest valid message.
EXIT_POLL_INTERVAL_MS = 100  # A child of the program can keep the pipes open after the program has exited.
EXIT_TIMEOUT_S = 2.0
_ARGUMENT = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"|\\.|[^\s"\\]++)++')
_ESCAPE_OR_QUOTE = re.compile(r'\\(.)|"')
_PROPERTY = re.compile(r"([\w.]{1,64})=(.*)", re.DOTALL)


class TraxError(RuntimeError):
    """The program has exited, or has violated the protocol."""


class Message(NamedTuple):
    kind: str
    arguments: list[str]
    properties: dict[str, str]


def quote_argument(text: str) -> bytes:
    return b'"' + os.fsencode(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")) + b'"'


def parse_message(line: str) -> Message:
    """Parse `line`, which is the text after MESSAGE_PREFIX. Raise ValueError if its quotes are unbalanced."""
    kind, _, text = line.strip().partition(" ")
    if _ARGUMENT.sub("", text).strip():
        raise ValueError("its quotes are unbalanced")
    # The TraX library ignores the letter case of `kind`, and accepts `status` as a synonym of `state`.
    message = Message("state" if kind.lower() == "status" else kind.lower(), [], {})
    for token in _ARGUMENT.findall(text):
        argument = _ESCAPE_OR_QUOTE.sub(lambda match: "\n" if match[1] == "n" else match[1] or "", token)
        if key_and_value := _PROPERTY.fullmatch(argument):
            message.properties[key_and_value[1]] = key_and_value[2]
        else:
            message.arguments.append(argument)
    return message


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process_tree.kill_descendants(process.pid)
        process.kill()
    with process:  # This closes the pipes and reaps the process.
        pass


class TraxProcess:
    def __init__(self, command: list[str]) -> None:
        # TRAX_SOCKET, TRAX_IN and TRAX_OUT select other streams, and VOT_USE_TRAX=0 selects a file-based protocol.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TRAX_")}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=environment | {"TRAX": "1", "VOT_USE_TRAX": "1"},
        )
        # Kill the process when this object is released, so that a restarted tracker leaves no old process in memory.
        weakref.finalize(self, _kill_process, self._process)
        pipes = cast(list[IO[bytes]], [self._process.stdin, self._process.stdout, self._process.stderr])
        self._stdin, self._stdout, self._stderr = (pipe.fileno() for pipe in pipes)
        self._close_stdin = pipes[0].close
        os.set_blocking(self._stdin, False)
        self._pipe_capacity_bytes = fcntl.fcntl(self._stdin, fcntl.F_GETPIPE_SZ)
        self._open_outputs = {self._stdout, self._stderr}
        self._is_stdin_open = True
        self._output_tails = {self._stdout: b"", self._stderr: b""}
        self._partial_line = bytearray()
        self._message_lines: deque[str] = deque()
        self._sent_prefix_bytes = 0

    def send_message(self, kind: str, *quoted_arguments: bytes) -> None:
        """Send a message. If the program has exited, the next `receive_message` raises the error."""
        self._write_input(
            b" ".join([MESSAGE_PREFIX[self._sent_prefix_bytes :] + kind.encode(), *quoted_arguments]) + b"\n"
        )
        self._sent_prefix_bytes = 0

    def receive_message(self, expected_kind: str) -> Message:
        self._wait_until(lambda: bool(self._message_lines) or self._stdout not in self._open_outputs)
        if not self._message_lines:
            raise self.create_error(f"{self._wait_for_exit()} before it sent '{expected_kind}'")
        line = self._message_lines.popleft()
        try:
            message = parse_message(line)
        except ValueError as error:
            raise self.create_error(f"sent the malformed message {line!r:.100}: {error}") from None
        if message.kind == "quit":
            reason = message.properties.get("trax.reason") or " ".join(message.arguments)
            reason_text = f" with the reason {reason!r:.{OUTPUT_TAIL_BYTES}}" if reason else ""
            raise self.create_error(
                f"sent 'quit'{reason_text} instead of '{expected_kind}', and {self._wait_for_exit()}"
            )
        if message.kind != expected_kind:
            raise self.create_error(f"sent {line!r:.100} instead of '{expected_kind}'")
        return message

    def wait_until_reading(self) -> None:
        """Return when the program reads its input again, sends a message, or exits.

        A program can reply before it has finished its work. So the first byte of the next message, which is the same
        for all messages, is sent in advance. The pipe is then shrunk to one memory page, which makes it writable only
        when it is empty, that is, when the program has read that byte.
        """
        self._write_input(MESSAGE_PREFIX[:1])
        self._sent_prefix_bytes = 1
        self._resize_input_pipe(1)
        self._wait_until(lambda: bool(self._message_lines), or_writable=True)
        self._resize_input_pipe(self._pipe_capacity_bytes)

    def create_error(self, cause: str) -> TraxError:
        """Return an error that states `cause` and the end of the program's output."""
        self._poll_streams(timeout_ms=0)
        for descriptor, name in ((self._stderr, "standard error"), (self._stdout, "standard output")):
            if tail := self._output_tails[descriptor].decode(errors="replace").strip():
                # The last line usually states the error. It comes first, so that truncating the message keeps it.
                last_line = tail.rpartition("\n")[2][-200:]
                context = f"\nThe end of its {name} was:\n{tail}" if tail != last_line else ""
                return TraxError(f"the TraX program {cause}: {last_line}{context}")
        return TraxError(f"the TraX program {cause}")

    def _resize_input_pipe(self, capacity_bytes: int) -> None:
        with suppress(OSError):  # EBUSY: the program has replied without reading the whole request.
            fcntl.fcntl(self._stdin, fcntl.F_SETPIPE_SZ, capacity_bytes)

    def _write_input(self, content: bytes) -> None:
        remaining = memoryview(content)
        while remaining and self._is_stdin_open:
            try:
                remaining = remaining[os.write(self._stdin, remaining) :]
            except BlockingIOError:
                self._wait_until(lambda: False, or_writable=True)
            except BrokenPipeError:
                self._is_stdin_open = False

    def _wait_until(self, condition: Callable[[], bool], or_writable: bool = False) -> None:
        """Read the outputs until `condition` holds, the program exits or, if `or_writable`, its input is writable."""
        while not condition():
            if self._process.poll() is not None:
                self._is_stdin_open = False
                self._poll_streams(timeout_ms=0)
                return
            if self._poll_streams(EXIT_POLL_INTERVAL_MS, or_writable):
                return

    def _poll_streams(self, timeout_ms: int, includes_stdin: bool = False) -> bool:
        """Read the available output. Return whether `includes_stdin` is set and a write would not block."""
        poller = select.poll()
        for descriptor in self._open_outputs:
            poller.register(descriptor, select.POLLIN)
        if includes_stdin:
            poller.register(self._stdin, select.POLLOUT)
        ready_descriptors = {descriptor for descriptor, _ in poller.poll(timeout_ms)}
        for descriptor in ready_descriptors & self._open_outputs:
            if not (chunk := os.read(descriptor, self._pipe_capacity_bytes)):
                self._open_outputs.remove(descriptor)
            elif descriptor == self._stdout:
                self._split_messages(chunk)
            else:
                self._append_to_tail(descriptor, chunk)
        return self._stdin in ready_descriptors

    def _append_to_tail(self, descriptor: int, output: bytes | bytearray) -> None:
        self._output_tails[descriptor] = (self._output_tails[descriptor] + output)[-OUTPUT_TAIL_BYTES:]

    def _split_messages(self, chunk: bytes) -> None:
        """Queue the messages in `chunk`, each from MESSAGE_PREFIX to the line's end. Other output is log text."""
        pending = self._partial_line
        search_start = len(pending)
        pending += chunk
        while (start := pending.find(MESSAGE_PREFIX)) >= 0:
            if (end := pending.find(b"\n", max(start, search_start))) < 0:
                break
            self._append_to_tail(self._stdout, pending[:start])
            self._message_lines.append(pending[start + len(MESSAGE_PREFIX) : end].decode(errors="replace"))
            del pending[: end + 1]
            search_start = 0
        if start < 0:  # The chunk can end inside a MESSAGE_PREFIX.
            start = len(pending) - max(
                size for size in range(len(MESSAGE_PREFIX)) if pending.endswith(MESSAGE_PREFIX[:size])
            )
        self._append_to_tail(self._stdout, pending[:start])
        del pending[:start]
        if len(pending) > MAX_MESSAGE_BYTES:
            raise TraxError(f"the TraX program sent a message of more than {MAX_MESSAGE_BYTES} bytes")

    def _wait_for_exit(self) -> str:
        """Wait for the program to exit, and describe its status. Keep reading, as a traceback often follows `quit`."""
        self._close_stdin()
        deadline = time.monotonic() + EXIT_TIMEOUT_S
        self._wait_until(lambda: time.monotonic() > deadline)
        exit_code = self._process.returncode
        if exit_code is None:
            return "stopped communicating"
        if exit_code < 0:
            return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
        return f"ended with code {exit_code}"
