"""Run a command on a pseudo-terminal, and type a password at each prompt."""

import os
import pty
import re
import sys
from contextlib import suppress

PASSWORD_PROMPT = re.compile(rb"(password|passphrase)[^\n]*: $", re.IGNORECASE)


def run_with_password(command: str, password: str) -> tuple[int, int]:
    """Run the shell command `command`, and return its exit status and the number of prompts."""
    pid, terminal = pty.fork()
    if not pid:
        os.execv("/bin/sh", ["sh", "-c", command])
    prompt_count = 0
    recent_output = b""
    with suppress(OSError):  # Linux reports the end of a terminal's output as EIO.
        while chunk := os.read(terminal, 4096):
            print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)
            recent_output = (recent_output + chunk)[-1000:]
            if PASSWORD_PROMPT.search(recent_output):
                prompt_count += 1
                recent_output = b""
                os.write(terminal, f"{password}\n".encode())
    exit_status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.close(terminal)
    return exit_status, prompt_count
