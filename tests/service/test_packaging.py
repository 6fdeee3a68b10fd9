"""The wheel, outside the checkout. `python -m benchmarks.packaging` is the full check."""

import importlib.util
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import volvane.core
from tests.conftest import skip_if_missing
from tests.support.install_helpers import (
    REPOSITORY_ROOT,
    InstalledDeployment,
    assert_recommend_command_succeeds,
    assert_user_modules_are_not_shadowed,
    build_wheel,
    get_modification_times,
    list_installed_names,
    make_read_only,
    run_recommendation_smoke_test,
)
from tests.support.processes import get_inherited_environment


def read_package_files(package_directory):
    """Return the bytes of each file under `package_directory`, following links, by its path."""
    return {
        path.relative_to(package_directory): path.read_bytes()
        for path in package_directory.rglob("*", recurse_symlinks=True)
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory that holds the installed wheel, without its dependencies."""
    if not importlib.util.find_spec("hatchling"):
        skip_if_missing("hatchling")
    build_directory = tmp_path_factory.mktemp("wheel")
    wheel_path = build_wheel(build_directory, "--no-build-isolation", "--no-index")
    site_directory = build_directory / "site"
    pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run([*pip_install, "--target", site_directory, wheel_path], check=True)
    return site_directory


@pytest.fixture(scope="module")
def runnable_site_directory(site_directory, tmp_path_factory):
    """A read-only copy of `site_directory` that loads the modules of `core` from the checkout.

    numba caches by source path, so this saves compiling. `test_wheel_contains_every_file` shows
    that the bytes are the same.
    """
    directory = site_directory.copy_into(
        tmp_path_factory.mktemp("runnable"), preserve_metadata=True
    )
    core_directory = directory / "volvane" / "core"
    shutil.rmtree(core_directory)
    core_directory.mkdir()
    (core_directory / "__init__.py").write_text(f"__path__ = {volvane.core.__path__!r}\n")
    make_read_only(directory)
    return directory


@pytest.fixture
def deployment(runnable_site_directory, tmp_path):
    """The install, in a user's project. The test fails if it writes to the install."""
    environment = get_inherited_environment() | {
        "PYTHONPATH": str(runnable_site_directory),
        "VOLVANE_DATA_DIR": str(tmp_path / "data"),
    }
    deployment = InstalledDeployment(
        tmp_path,
        python_path=sys.executable,
        script_path=runnable_site_directory / "bin" / "volvane",
        environment=environment,
    )
    # Read-only permissions do not stop root.
    modification_times = get_modification_times(runnable_site_directory)
    with closing(deployment):
        yield deployment
    assert get_modification_times(runnable_site_directory) == modification_times


def test_wheel_adds_only_the_volvane_package(site_directory):
    assert list_installed_names(site_directory) == ["volvane"]


def test_wheel_contains_every_file(site_directory):
    expected_files = read_package_files(REPOSITORY_ROOT / "volvane")
    assert read_package_files(site_directory / "volvane") == expected_files


def test_install_takes_precedence_over_the_checkout(deployment, runnable_site_directory):
    output = deployment.run_python("-c", "import volvane.app; print(volvane.app.__file__)")
    assert Path(output.strip()).is_relative_to(runnable_site_directory)


def test_install_does_not_shadow_user_modules(deployment):
    assert_user_modules_are_not_shadowed(deployment)


@pytest.mark.long
def test_recommend_runs_as_module_and_as_script_beside_user_modules(deployment):
    assert_recommend_command_succeeds(deployment)


def test_service_runs_a_recommendation_beside_user_modules(deployment):
    deployment.start_all()
    run_recommendation_smoke_test(deployment)
