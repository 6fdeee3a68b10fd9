"""Jobs that are submitted, run and stored in the test's own process."""

from volvane.app.db import jobs, result_tables
from volvane.app.db.database import Database
from volvane.app.db.migrations import apply_migrations
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.settings import Settings
from volvane.worker.execution import Executor


class JobRunner:
    """Runs jobs on a new SQLite database in `directory`."""

    def __init__(self, directory):
        self.database = Database(f"sqlite:///{directory}/jobs.db")
        apply_migrations(self.database)

    def submit(self, kind, **request):
        """Return the `JobSubmission` of `request`, or raise its validation error."""
        job_type = JOB_TYPES[kind]
        return job_type.prepare_submission(self.database, job_type.request_schema(**request))

    def run(self, kind, *, thread_count=1, **request):
        """Run `request` as a worker does, and return the finished job."""
        submission = self.submit(kind, **request)
        job_id = jobs.create_job(self.database, kind, submission, ("short", 0))[0]["id"]
        settings = Settings(
            database_url="sqlite:///unused", broker_url="memory://", threads=thread_count
        )
        Executor(settings, self.database, "worker").execute(job_id)
        return jobs.get_job(self.database, job_id)

    def load_table(self, job, name):
        return result_tables.load_table(self.database, job["id"], name)
