"""The choice between one worker's threads and shards."""

from sqlalchemy import select

from volvane.app.db import workers
from volvane.app.db.schema import jobs
from volvane.core.models import MODELS

REQUEST = {"parameters": MODELS["bates"].example_parameters, "paths": 10**6}


def test_job_of_a_few_seconds_is_sharded_unless_there_is_one_worker(http, database):
    is_sharded = []
    for name in ("first", "second"):
        workers.record_heartbeat(database, name, "long", ttl_seconds=600)
        job_id = http.post("/v1/simulations", json=REQUEST).json()["id"]
        is_sharded.append(database.fetch_scalar(select(jobs.c.shards).filter_by(id=job_id)) > 0)
    assert is_sharded == [False, not database.is_embedded]
