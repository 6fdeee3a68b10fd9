"""The periodic recovery of jobs after worker crashes, timeouts and lost messages."""

import logging
import time

from sqlalchemy.exc import OperationalError

from volvane.app.broker import Broker
from volvane.app.db import recovery
from volvane.app.db.database import Database
from volvane.app.limits import LIMITS
from volvane.app.settings import Settings

logger = logging.getLogger(__name__)


class Sweeper:
    """Applies the operations of `recovery`. Any number of sweepers may run concurrently."""

    def __init__(self, settings: Settings, database: Database, broker: Broker) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._grace_period_end = 0.0  # on the `time.monotonic` clock

    def recover_jobs(self) -> None:
        """Enforce leases and timeouts, clean up shards and resend lost messages, once."""
        try:
            is_busy = recovery.has_unfinished_jobs(self._database)
            if is_busy and time.monotonic() >= self._grace_period_end:
                self._enforce_deadlines()
            recovery.clean_up_shards(self._database)
            if is_busy:
                self._resend_lost_messages()
        except OperationalError:
            # No worker can renew a lease during a database outage, so allow them time afterwards.
            self._grace_period_end = time.monotonic() + self._settings.lease_seconds
            raise

    def _enforce_deadlines(self) -> None:
        for job_id in recovery.requeue_expired_leases(self._database, self._settings.max_crashes):
            logger.warning("Job %s: its lease expired", job_id, extra={"job_id": job_id})
        for job_id in recovery.fail_timed_out_jobs(self._database, LIMITS.max_run_seconds):
            logger.warning("Job %s timed out", job_id, extra={"job_id": job_id})

    def _resend_lost_messages(self) -> None:
        queue_depths = self._broker.get_queue_depths() or {}
        empty_queues = [queue for queue, depth in queue_depths.items() if depth == 0]
        self._broker.send_messages(recovery.list_messages_to_send(self._database, empty_queues))
