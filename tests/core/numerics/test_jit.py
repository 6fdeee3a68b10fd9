import shutil

import numba
import pytest

from volvane.core.numerics import kernel_cache
from volvane.core.numerics.jit import kernel


@pytest.fixture
def core_directory(tmp_path, monkeypatch):
    """Point `kernel_cache` at a copy of `core` that the test may edit."""
    directory = tmp_path / "core"
    shutil.copytree(
        kernel_cache.CORE_DIRECTORY, directory, ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(kernel_cache, "CORE_DIRECTORY", directory)
    return directory


def test_cache_directory_is_independent_of_the_install_location(core_directory):
    assert kernel_cache.resolve_cache_directory().name == kernel_cache.CACHE_DIRECTORY.name


def test_editing_any_core_module_changes_the_cache_directory(core_directory):
    source_paths = sorted(core_directory.rglob("*.py"))
    assert core_directory / "estimates.py" in source_paths
    for path in source_paths:
        previous_directory = kernel_cache.resolve_cache_directory()
        path.write_bytes(path.read_bytes() + b"\n")
        assert kernel_cache.resolve_cache_directory() != previous_directory, path


def test_upgrading_a_numerical_library_changes_the_cache_directory(monkeypatch):
    monkeypatch.setattr(kernel_cache, "version", lambda name: "0")
    assert kernel_cache.resolve_cache_directory() != kernel_cache.CACHE_DIRECTORY


def double(value):
    return 2 * value


def count_compilations():
    """Call a new kernel as a new process would, and return how many signatures it compiled."""
    dispatcher = kernel(double)
    assert dispatcher(3) == 6
    assert dispatcher(0.25) == 0.5
    return dispatcher.stats.cache_misses.total()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "CACHE_DIRECTORY", tmp_path / "cache")
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "")
    return tmp_path / "cache"


def flip_middle_bit(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-100], flip_middle_bit])
def test_a_damaged_cache_file_is_compiled_again_and_replaced(cache_directory, damage):
    assert count_compilations() == 2
    path = next(cache_directory.rglob("*.nbc"))
    path.write_bytes(damage(path.read_bytes()))
    assert count_compilations() == 1
    assert count_compilations() == 0


def test_another_install_of_a_kernel_loads_it_from_the_cache(cache_directory, tmp_path):
    miss_counts = []
    for install_name in ("first", "second"):
        path = tmp_path / install_name / "halving.py"
        path.parent.mkdir()
        path.write_text("def halve(value):\n    return value / 2\n")
        namespace = {"__name__": __name__}
        exec(compile(path.read_text(), path, "exec"), namespace)
        dispatcher = kernel(namespace["halve"])
        assert dispatcher(3) == 1.5
        miss_counts.append(dispatcher.stats.cache_misses.total())
    assert miss_counts == [1, 0]


def test_kernels_run_without_a_writable_cache(cache_directory):
    cache_directory.touch()  # permissions would not stop root, but a file in its place does
    assert count_compilations() == 2
    assert count_compilations() == 2
