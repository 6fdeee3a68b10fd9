-- Triggers that the fault suite installs in its private database. The product does not use them.

-- Every committed write to the status of a job or a shard. `job_id` is a shard's parent.
CREATE TABLE status_history (
    row_id text, job_id text, old_status text, new_status text, changed_at timestamptz
);

CREATE FUNCTION record_status_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO status_history
    VALUES (NEW.id, coalesce(NEW.parent, NEW.id), OLD.status, NEW.status, clock_timestamp());
    RETURN NULL;
END $$;

CREATE TRIGGER record_status_change AFTER UPDATE OF status ON jobs FOR EACH ROW
EXECUTE FUNCTION record_status_change();

-- A barrier is an advisory lock, keyed by a stage and a job's idempotency key. While the suite
-- holds it, the job cannot leave that stage, so a fault cannot be injected too late. The stored key
-- starts with its owner, which is empty, and a slash.
CREATE FUNCTION wait_at_barrier() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext(TG_ARGV[0] || substr(idempotency_key, 2)))
    FROM jobs WHERE id = coalesce(NEW.parent, NEW.batch, NEW.id);
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER accepting AFTER INSERT ON jobs INITIALLY DEFERRED FOR EACH ROW
WHEN (NEW.shard IS NULL) EXECUTE FUNCTION wait_at_barrier('accepting');

CREATE TRIGGER first_shard AFTER UPDATE OF status ON jobs FOR EACH ROW
WHEN (NEW.status = 'succeeded' AND NEW.shard = 0) EXECUTE FUNCTION wait_at_barrier('first_shard');

CREATE TRIGGER finishing AFTER UPDATE OF status ON jobs FOR EACH ROW
WHEN (NEW.status = 'succeeded' AND NEW.shard IS NULL) EXECUTE FUNCTION wait_at_barrier('finishing');

CREATE TRIGGER first_ticker AFTER UPDATE OF status ON jobs FOR EACH ROW
WHEN (NEW.status = 'succeeded' AND NEW.batch_index = 0)
EXECUTE FUNCTION wait_at_barrier('first_ticker');

-- Simulates a full disk. In the mode 'once', a connection's second attempt for a job succeeds.
CREATE TABLE full_disk (mode text);

CREATE FUNCTION reject_write() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    is_retry boolean;
BEGIN
    IF EXISTS (SELECT FROM full_disk) THEN
        is_retry := EXISTS (
            SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
            AND objsubid = 2 AND objid = hashtext(NEW.job)::oid
        );
        IF NOT is_retry OR EXISTS (SELECT FROM full_disk WHERE mode = 'always') THEN
            -- Unlike a row, a session's lock outlasts the rollback.
            PERFORM pg_advisory_lock_shared(0, hashtext(NEW.job));
            RAISE disk_full;
        END IF;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER reject_write BEFORE INSERT ON result_tables FOR EACH ROW
EXECUTE FUNCTION reject_write();
