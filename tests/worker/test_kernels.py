import gc
import multiprocessing
from functools import partial
from unittest.mock import Mock

import pytest
from numba.core.dispatcher import Dispatcher

from tests.support.samples import BATES, simulate_index_returns
from volvane.app.jobs.outputs import run_to_completion
from volvane.app.jobs.registry import JOB_TYPES
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.worker import kernels as kernel_preparation
from volvane.worker.kernels import prepare_kernels

SERIES = {"series": {"log_returns": simulate_index_returns(200).tolist()}}
JOB_REQUESTS = [
    ("recommendation", SERIES),
    ("simulation", {"parameters": BATES, "paths": 100, "keep_paths": True}),
    *(
        ("calibration", SERIES | {"model": model_name, "method": method_name})
        for model_name, model in MODELS.items()
        for method_name, method in model.methods.items()
        if not (method.takes_parameters or method.requires_variance)
    ),
]


def get_compiled_signatures():
    """Return the (kernel name, argument types) of all that this process has compiled or loaded."""
    dispatcher_types = Dispatcher.__subclasses__()
    kernels = (instance for instance in gc.get_objects() if type(instance) in dispatcher_types)
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}


def find_signatures_missing_from_warm_up():
    """Prepare the kernels, run `JOB_REQUESTS`, and return the signatures that the jobs added."""
    prepare_kernels()
    prepared_signatures = get_compiled_signatures()
    assert prepared_signatures
    database = None  # the requests name no ticker
    for name, body in JOB_REQUESTS:
        job_type = JOB_TYPES[name]
        request = job_type.request_schema.model_validate(body)
        submission = job_type.prepare_submission(database, request)
        inputs = job_type.load_inputs(database, submission.request)
        with ExecutionContext(1) as context:
            run_to_completion(job_type.run(inputs, context), context)
    return get_compiled_signatures() - prepared_signatures


def test_jobs_compile_or_load_no_kernel_after_prepare_kernels():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(find_signatures_missing_from_warm_up) == set()


@pytest.fixture
def preparation_steps(tmp_path, monkeypatch):
    """Record the stages and subprocesses of `prepare_kernels`, on two cores and a cold cache."""
    steps = []

    def start_process(*_, **__):
        steps.append("start")
        return Mock(wait=partial(steps.append, "wait"))

    stages = {name: partial(steps.append, name) for name in kernel_preparation._STAGES}
    monkeypatch.setattr(kernel_preparation, "_STAGES", stages)
    monkeypatch.setattr(kernel_preparation, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(kernel_preparation, "count_usable_cores", lambda: 2)
    monkeypatch.setattr(kernel_preparation, "limit_blas_threads", Mock())
    monkeypatch.setattr(kernel_preparation, "subprocess", Mock(Popen=start_process))
    return steps


def test_cold_worker_waits_only_for_the_kernels_of_a_recommendation(preparation_steps):
    prepare_kernels(waits_for_compiler=False)
    assert preparation_steps == ["start", "default_fit", "evidence"]


def test_restarted_worker_loads_every_kernel_without_a_subprocess(preparation_steps):
    prepare_kernels()
    assert preparation_steps[-3:] == ["wait", "other_fits", "remainder"]
    preparation_steps.clear()
    prepare_kernels(waits_for_compiler=False)
    assert preparation_steps == ["default_fit", "evidence", "other_fits", "remainder"]
