"""The limits that the machine puts on the process."""

import pytest

from sgmc._core import machine


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "700", "memory.max": "900"}, 700),
        ("0::/not/mounted", {"memory.max": "900"}, 900),
        ("3:cpu:/c\n2:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": "500"}, 500),
        ("0::/", {}, machine.UNLIMITED),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, groups, files, limit):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.cgroup_limit(tmp_path) == limit
