import msgspec
import pytest

from kit.base.errors import InputError
from kit.system import cpus
from kit.system.machine import describe_machine, read_available_bytes, read_oom_kill_count
from kit.system.sensors import Sensors
from tests.support.boards import DESKTOP_FILES, PI3_FILES, PI5_FILES, SERIAL_NUMBER, write_file_tree


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (PI3_FILES, ("Raspberry Pi 3 Model B Rev 1.2", "Cortex-A53", "ondemand", False)),
        (PI5_FILES, ("Raspberry Pi 5 Model B Rev 1.0", "Cortex-A76", "performance", True)),
        (DESKTOP_FILES, (None, "Mock Core", "performance", True)),
    ],
)
def test_machine_is_described_without_its_serial_number(tmp_path, tree, expected):
    machine = describe_machine(3, root=write_file_tree(tmp_path, tree))
    assert (machine.board, machine.cpu_model, machine.governor, machine.memory_cgroup) == expected
    assert machine.cpu_count == 4
    assert SERIAL_NUMBER.encode() not in msgspec.json.encode(machine)


@pytest.mark.parametrize(
    ("tree", "expected_kill_count"), [(PI3_FILES, 3), (PI5_FILES, 1), (DESKTOP_FILES, 5), ({}, None)]
)
def test_oom_kill_count_is_read_from_the_most_specific_counter(tmp_path, tree, expected_kill_count):
    assert read_oom_kill_count(write_file_tree(tmp_path, tree)) == expected_kill_count


def test_a_cgroup_limit_caps_available_memory(tmp_path):
    assert read_available_bytes(write_file_tree(tmp_path, PI5_FILES)) == 2**30


def test_sensors_read_pi_values_and_return_none_when_unreadable(tmp_path):
    reading = Sensors(write_file_tree(tmp_path / "pi", PI3_FILES)).read([3])
    assert (reading.temperature_c, reading.clock_hz, reading.throttle_bits) == (48.312, 1_200_000_000, 0)
    assert set(vars(Sensors(tmp_path / "nothing").read([0])).values()) == {None}


def test_runs_and_supervisor_get_different_physical_cores(tmp_path):
    root = write_file_tree(tmp_path, DESKTOP_FILES)
    assert cpus.choose_measured_cpus(range(4), 2, None, root) == [3, 2]
    assert cpus.choose_measured_cpus(range(4), 2, 1, root) == [1, 2]
    assert cpus.choose_supervisor_cpus(range(4), [3], root) == [0, 2]
    assert cpus.choose_supervisor_cpus(range(4), [3, 2], root) == [0, 1]
    with pytest.raises(InputError, match="has 2"):
        cpus.choose_measured_cpus(range(4), 3, None, root)


def test_a_performance_core_is_preferred_to_an_efficiency_core(tmp_path):
    root = write_file_tree(tmp_path, PI5_FILES | {"sys/devices/system/cpu/cpu3/cpufreq/cpuinfo_max_freq": "1000000"})
    assert cpus.choose_measured_cpus(range(4), 1, None, root) == [2]
