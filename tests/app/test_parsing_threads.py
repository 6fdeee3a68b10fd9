import asyncio
import threading

import httpx

from volvane.app.main import create_app
from volvane.app.prices import routes
from volvane.app.settings import MEMORY_BROKER_URL, Settings

IMPORT_COUNT = 50  # more than any pool has threads


def test_other_requests_proceed_while_imports_wait_for_the_parser(database, monkeypatch):
    may_parse = threading.Event()
    parse_import = routes.parse_import

    def parse_when_released(*arguments):
        may_parse.wait()
        return parse_import(*arguments)

    monkeypatch.setattr(routes, "parse_import", parse_when_released)
    app = create_app(Settings(database_url="sqlite:///x", broker_url=MEMORY_BROKER_URL), database)

    async def send_requests():
        http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        body = "date,AAA,BBB\n2024-01-22,100,50\n2024-01-23,101,51\n"
        imports = asyncio.gather(
            *(http.post("/v1/imports", content=body) for _ in range(IMPORT_COUNT))
        )
        try:
            async with asyncio.timeout(60):
                await asyncio.sleep(1.1)  # the cache of API keys expires
                assert (await http.get("/v1/jobs")).status_code == 200
                assert (await http.get("/v1/jobs/absent")).status_code == 404
        finally:
            may_parse.set()
        assert {response.status_code for response in await imports} == {200}

    asyncio.run(send_requests())
