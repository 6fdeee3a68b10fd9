"""Signing in to the dashboard with an API key, in exchange for a session cookie."""

import asyncio
import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from volvane.app.api.credentials import SESSION_COOKIE
from volvane.app.api.dependencies import ServicesDependency
from volvane.app.db import sessions
from volvane.app.db.database import Database
from volvane.app.web.templating import render_page

_MAX_FORM_BYTES = 1000
_LOCAL_PATH = re.compile(r"/(?:\w[\w/.%?&=^+:-]*)?", re.ASCII)  # prevents an open redirect

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
def render_sign_in_page(request: Request) -> Response:
    """Render the form that asks for an API key."""
    return render_page(request, "sign-in", is_refused=False)


@router.post("/sign-in")
async def sign_in(request: Request, services: ServicesDependency, then: str = "/") -> Response:
    """Start a session for a valid API key, and redirect to the local path `then`."""
    body = await request.body()
    form = dict(parse_qsl(body[:_MAX_FORM_BYTES].decode("latin-1")))
    secret = form.get("key", "").strip()
    lookup = await services.authenticator.look_up_secret(secret)
    if lookup.key is None:
        return render_page(request, "sign-in", 401, is_refused=True)
    token = await asyncio.to_thread(sessions.create_session, services.database, lookup.key.name)
    await asyncio.to_thread(_end_session, request, services.database)
    response = RedirectResponse(then if _LOCAL_PATH.fullmatch(then) else "/", 303)
    response.set_cookie(
        SESSION_COOKIE,
        token,
        max_age=sessions.SESSION_TTL_SECONDS,
        secure=request.url.scheme == "https",
        httponly=True,
    )
    return response


@router.post("/sign-out")
def sign_out(request: Request, services: ServicesDependency) -> Response:
    """End the session, and delete its cookie."""
    _end_session(request, services.database)
    response = Response(status_code=204)
    response.delete_cookie(SESSION_COOKIE)
    return response


def _end_session(request: Request, database: Database) -> None:
    if token := request.cookies.get(SESSION_COOKIE):
        sessions.delete_session(database, token)
