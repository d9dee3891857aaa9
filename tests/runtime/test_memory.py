from types import SimpleNamespace

import psutil
import pytest

from sumpick.runtime import memory


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 500),
        ("0::/job/step", {"job/step/memory.max": "max\n", "job/memory.max": "600\n"}, 200),
        ("0::/", {"memory.max": "5000\n", "memory.high": "400\n"}, 100),
        ("5:cpu:/other\n4:memory:/host/container\n", {"memory/memory.limit_in_bytes": "800\n"}, 300),
        ("0::/job", {"job/memory.max": "150\n", "other/memory.max": "1\n"}, 0),
        ("0::/job", {"job/memory.max": "5000\n", "other/memory.max": "1\n"}, 500),
    ],
)
def test_available_memory_of_two_processes_respects_cgroup_limits(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=100))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP_FILE", tmp_path / "cgroup")
    for name, text in (files | {"cgroup": membership} if membership else files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.get_available_memory(2) == expected
