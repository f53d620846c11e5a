"""The host: quotas of both cgroup versions, and its sensor."""

from types import SimpleNamespace

import numpy as np
import pytest

from autotune.records.measurements import GIB
from autotune.runner.sensors import host
from autotune.runner.sensors.usage import HostSensor

V2 = {
    "self": "0::/jobs/mine",
    "jobs/cpu.max": "250000 100000",
    "jobs/mine/cpu.max": "max 100000",
    "jobs/memory.max": GIB,
    "jobs/mine/memory.max": "max",
    "jobs/memory.current": GIB - 300,
    "jobs/memory.stat": "anon 5\ninactive_file 200\n",
}
THROTTLED = V2 | {"jobs/memory.max": 2 * GIB, "jobs/memory.high": GIB}
V1 = {
    "self": "4:memory:/mine\n2:cpu,cpuacct:/mine\n1:name=systemd:/",
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/mine/cpu.cfs_quota_us": 250000,
    "cpu/mine/cpu.cfs_period_us": 100000,
    "memory/mine/memory.limit_in_bytes": GIB,
    "memory/mine/memory.usage_in_bytes": GIB - 300,
    "memory/mine/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
}


@pytest.mark.parametrize("files", [V1, V2, THROTTLED])
def test_cores_and_ram_follow_the_tightest_cgroup(files, tmp_path, monkeypatch, request):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(host, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "self")
    monkeypatch.setattr(host, "allowed_cpus", lambda: set(range(64)))
    host._memory_limits.cache_clear()
    request.addfinalizer(host._memory_limits.cache_clear)
    assert (host.usable_cores(), host.total_ram_bytes()) == (3, GIB)
    assert host.available_ram_bytes() == 500


def test_pages_that_a_fork_copied_once_are_no_steady_growth():
    sensor = HostSensor(None, None)
    for moment, shared in ((0, 400), (8, 300)):
        sensor._rss.add(moment, 600)
        sensor._shared.add(moment, shared)
    assert sensor.ram_bytes_at(np.arange(-2.0, 12, 2)).tolist() == [200] * 5 + [300] * 2


@pytest.mark.parametrize("is_unified", [False, True])
def test_ram_that_no_process_shows_is_the_trials_if_its_gpu_shares_it(is_unified, monkeypatch):
    readings = iter([4 * GIB])
    monkeypatch.setattr(host, "available_ram_bytes", lambda: next(readings, GIB // 10))
    tree = SimpleNamespace(trial_processes=list, reaped_cpu_sec=float)
    failure = HostSensor(tree, None, gpu_shares_ram=is_unified).memory_emergency()
    assert (failure and failure.reason[:18]) == ("stopped at 3.9 GiB" if is_unified else None)
