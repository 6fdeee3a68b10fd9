import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from volvane.app.main import create_app
from volvane.app.settings import MEMORY_BROKER_URL, Settings


@pytest.fixture
def http(database):
    """An HTTP client of an in-process API, which has no workers."""
    settings = Settings(database_url="sqlite:///unused", broker_url=MEMORY_BROKER_URL)
    asgi_transport = httpx.ASGITransport(create_app(settings, database))

    async def send_request(request):
        response = await asgi_transport.handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    with start_blocking_portal() as portal:  # one event loop for the requests of all threads
        transport = httpx.MockTransport(lambda request: portal.call(send_request, request))
        yield httpx.Client(transport=transport, base_url="http://127.0.0.1")
