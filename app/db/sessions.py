"""The dashboard's sessions. Only the digests of their tokens are stored."""

import secrets

from sqlalchemy import delete, insert, select

from volvane.app.db.api_keys import ApiKey, hash_secret
from volvane.app.db.clock import now
from volvane.app.db.database import Database, get_columns
from volvane.app.db.schema import api_keys, sessions

SESSION_TTL_SECONDS = 7 * 86_400


def create_session(database: Database, key_name: str) -> str:
    """Start a session for the API key `key_name`, and return its token."""
    token = secrets.token_urlsafe(32)
    statement = insert(sessions).values(
        digest=hash_secret(token), api_key=key_name, expires_at=now(SESSION_TTL_SECONDS)
    )
    with database.begin_write() as transaction:
        transaction.execute(delete(sessions).where(sessions.c.expires_at < now()))
        transaction.execute(statement)
    return token


def find_session_key(database: Database, token: str) -> ApiKey | None:
    """Return the API key of the session `token`, or None if it has ended or its key is revoked."""
    query = (
        select(*get_columns(api_keys, ApiKey))
        .join(sessions)
        .where(
            sessions.c.digest == hash_secret(token),
            sessions.c.expires_at > now(),
            api_keys.c.revoked_at.is_(None),
        )
    )
    return database.fetch_first_row(ApiKey, query)


def delete_session(database: Database, token: str) -> None:
    """End the session `token`, if it exists."""
    with database.begin_write() as transaction:
        transaction.execute(delete(sessions).filter_by(digest=hash_secret(token)))
