"""Run the end-to-end test from the checkout: python -m e2e DIRECTORY [--cuts N]. make-card.sh fills DIRECTORY."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from e2e.board import DESTINATION, EmulatedBoard
from e2e.memory import MEMORY_LIMIT_MIB, measure_benchmark_memory
from e2e.power_failure import check_power_failure_recovery
from e2e.terminal import run_with_password

KIT_COMMAND = f"{sys.executable} -m kit"
SHORT_RUN_ARGUMENTS = "-t kcf -t lite -s occlusion"


def run_shell_command(command: str) -> None:
    print(f"$ {command}", flush=True)
    if subprocess.run(command, shell=True).returncode:
        sys.exit(f"The command failed: {command}")


def expect(condition: object, expectation: str) -> None:
    if not condition:
        sys.exit(f"Failed expectation: {expectation}.")


def run_with_sudo_prompt(board: EmulatedBoard, command: str) -> None:
    print(f"$ {command}", flush=True)
    expect(run_with_password(command, board.password) == (0, 1), "the command succeeds after one password prompt")


def has_memory_cgroup(board: EmulatedBoard) -> bool:
    return "memory" in (board.run_command("cat /sys/fs/cgroup/cgroup.controllers") or "")


def check_memory(board: EmulatedBoard, work_directory: Path) -> None:
    sshd_pid = int(board.run_as_root("systemctl show --property=MainPID --value ssh") or 0)
    memory_mib = measure_benchmark_memory(
        DESTINATION, lambda script: board.run_as_root(script) or "", sshd_pid, work_directory
    )
    expect(sum(memory_mib.values()) < MEMORY_LIMIT_MIB, f"the kit uses under {MEMORY_LIMIT_MIB} MiB on the board")


def check_remote_workflow(board: EmulatedBoard, failure_count: int, work_directory: Path) -> None:
    expect(board.run_command("sudo --non-interactive true") is None, "sudo needs a password")
    expect(not has_memory_cgroup(board), "the board begins without a memory cgroup")
    run_with_sudo_prompt(board, f"make pi-setup PI={DESTINATION}")
    board.wait_until_off()
    board.boot()
    expect(has_memory_cgroup(board), "pi-setup turns the memory cgroup on")
    run_shell_command(
        f"make bench-pi PI={DESTINATION} ARGS='{SHORT_RUN_ARGUMENTS} -t goturn --quick --out {work_directory}/quick'"
    )

    # A board that was set up by hand has no memory cgroup.
    board.run_as_root("sed -i 's/ cgroup_enable=memory//' /boot/firmware/cmdline.txt")
    board.restart()
    expect(not has_memory_cgroup(board), "the memory cgroup is off again")
    run_shell_command(
        f"make bench-pi PI={DESTINATION} ARGS='{SHORT_RUN_ARGUMENTS} -t goturn --out {work_directory}/full'"
    )
    if failure_count:
        check_power_failure_recovery(board, failure_count, work_directory)
    run_with_sudo_prompt(board, f"make pi-settings PI={DESTINATION}")
    board.restart()
    expect(has_memory_cgroup(board), "pi-settings turns the memory cgroup on")
    run_shell_command(f"{KIT_COMMAND} doctor --on {DESTINATION}")
    check_memory(board, work_directory)
    run_shell_command(f"{KIT_COMMAND} board clean {DESTINATION}")
    expect(
        board.run_command("docker ps -aq; docker images -q; docker volume ls -q") == "", "nothing of the kit is left"
    )


def check_on_board_workflow(board: EmulatedBoard) -> None:
    install_command = "apt update && apt install -y -qq --no-install-recommends make python3-venv"
    run_with_sudo_prompt(board, f"ssh -t {DESTINATION} \"sudo sh -c '{install_command}'\"")
    run_shell_command(f"git archive --prefix=tracker-kit/ HEAD | ssh {DESTINATION} tar -x")
    run_shell_command(f"ssh {DESTINATION} \"cd tracker-kit && make bench ARGS='{SHORT_RUN_ARGUMENTS}'\"")
    run_shell_command(f"make ship PI={DESTINATION}")
    run_shell_command(f"ssh {DESTINATION} \"cd tracker-kit && make bench-pi ARGS='{SHORT_RUN_ARGUMENTS}'\"")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path)
parser.add_argument("--cuts", type=int, default=20, help="the number of power failures to simulate")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as directory:
    emulated_board = EmulatedBoard(arguments.directory.resolve(), Path(directory))
    try:
        emulated_board.boot()
        check_remote_workflow(emulated_board, arguments.cuts, Path(directory))
        check_on_board_workflow(emulated_board)
    finally:
        emulated_board.simulate_power_failure()
print("The end-to-end test passed.")
