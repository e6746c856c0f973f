import os
from collections.abc import Iterator
from typing import Any

import pytest
from provider import Provider
from providers.client import Client

from onceval.providers.catalog import PROVIDERS


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    names = {name for known in PROVIDERS.values() for name in (*known.key_envs, known.url_env)}
    for name in list(os.environ):
        if name in names or name.lower().endswith("_proxy") or name.startswith(("SSL_CERT_", "REQUESTS_CA")):
            monkeypatch.delenv(name)


@pytest.fixture
def server() -> Iterator[Provider]:
    with Provider() as provider:
        yield provider


@pytest.fixture
def client(server: Provider) -> Client:
    return Client(server)


WIRES: dict[str, dict[str, Any]] = {
    "chat": {},
    "responses": {"api": "responses"},
    "messages": {"model": "anthropic/right"},
}


@pytest.fixture(params=[f"{wire}-{mode}" for wire in WIRES for mode in ("plain", "streamed")])
def each(request: pytest.FixtureRequest, server: Provider) -> Client:
    """A client for each wire format, plain and streamed."""
    wire, mode = request.param.split("-")
    return Client(server, **WIRES[wire], stream=mode == "streamed")
