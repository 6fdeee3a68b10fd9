import pytest

from volvane.worker import cpu_quota

V1_MEMBERSHIP = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/"


def build_v1_files(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/a", {"pod/a/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 3),
        (V1_MEMBERSHIP, build_v1_files("400000"), 4),
        (V1_MEMBERSHIP, build_v1_files("-1"), 64),
        (None, {}, 64),
    ],
)
def test_the_smallest_quota_limits_the_cores(
    tmp_path, monkeypatch, membership, files, expected_count
):
    monkeypatch.setattr(cpu_quota, "count_available_cores", lambda: 64)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        contents["proc/self/cgroup"] = membership
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota.count_usable_cores(tmp_path) == expected_count
