"""Asks a provider about work that it holds. Asking is free, so it is repeated, and may be dropped."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from onceval.core.dispatch import Raw
from onceval.core.errors import Halt
from onceval.core.line import Line, Parked
from onceval.core.options import seconds
from onceval.core.secrets import Secrets
from onceval.providers import errors
from onceval.providers.http import Http, shorten
from onceval.providers.options import ModelOptions
from onceval.providers.wire import MISSHAPEN

T = TypeVar("T")

# How long each is kept up, in multiples of `poll`.
FAILING = 10.0
DENIED = 0.25  # a 4xx will hardly change its mind
BRIEFLY = 0.03

PIECE = 2**18
SLOWEST = 100_000  # bytes a second, for the time limit of a transfer
SAFE_TO_LEAVE = "It is safe to leave: `onceval run` reattaches."


class Unanswered(Halt):
    """The provider could not be asked. That is no trial's fault, and says nothing of the work."""

    def __init__(self, what: str, status: int = 0, wait: float = 0.0) -> None:
        super().__init__("unreachable", f"{what} Its work is kept, and nothing is sent again.")
        self.what, self.status, self.wait = what, status, wait

    @property
    def denied(self) -> bool:
        return 300 <= self.status < 500 and self.status not in (408, 429)


def closed(line: Line) -> bool:
    """Whether `recover` is asking about a call that was closed in doubt. It looks, and does not wait."""
    return line.call.terminal is not None


async def stoppable(line: Line, work: Coroutine[Any, Any, T]) -> T:
    """Raises Parked as soon as the run is stopping."""
    task, stop = asyncio.create_task(work), asyncio.create_task(line.stopping.wait())
    try:
        await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise Parked
        return task.result()
    finally:
        task.cancel()
        stop.cancel()


class Service:
    def __init__(self, options: ModelOptions, http: Http, headers: dict[str, str], secrets: Secrets) -> None:
        self.name = options.model
        self.poll = seconds(options.poll)
        self._base, self._timeout = urlsplit(options.url()), seconds(options.timeout)
        self._http, self._headers, self._secrets = http, headers, secrets
        self._turns = asyncio.Semaphore(16)  # `recover` asks about all of its doubts at once

    def pauses(self, polls: float = float("inf")) -> Iterator[float]:
        """Short at first, then growing to `poll`. They end once they add up to `polls` times that."""
        share = 1 / 120
        while polls > 0:
            yield share * self.poll
            polls, share = polls - share, min(1.0, share * 1.4)

    async def send(
        self,
        method: str,
        path: str,
        body: AsyncIterable[bytes] | None = None,
        *,
        size: int = 0,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        sink: Callable[[bytes], None] | None = None,
    ) -> Raw:
        """Once. `size` is about how many bytes will travel."""
        joined = "&".join(filter(None, [self._base.query, urlencode(query or {})]))
        url = self._base._replace(path=self._base.path + path, query=joined).geturl()
        timeout = self._timeout + size / SLOWEST
        raw = await self._http.fetch(
            method, url, {**self._headers, **(headers or {})}, body, timeout, sink, not sink
        )
        raw.body = self._secrets.scrub(raw.body)
        return raw

    async def post(
        self,
        path: str,
        body: bytes,
        headers: Mapping[str, str],
        before_last: Callable[[], Awaitable[None]] | None = None,
    ) -> Raw:
        """Once. The last byte is held back until `before_last` has returned."""

        async def pieces() -> AsyncIterator[bytes]:
            last = len(body) - 1
            for start in range(0, last, PIECE):
                yield body[start : min(start + PIECE, last)]
            if before_last:
                await before_last()
            yield body[last:]

        headers = {**headers, "content-length": str(len(body))}
        return await self.send("POST", path, pieces(), size=len(body), headers=headers)

    async def get(self, path: str, **options: Any) -> Raw:
        """Once. Raises Unanswered."""
        async with self._turns:
            raw = await self.send("GET", path, **options)
        if raw.status == 200 and not raw.error:
            return raw
        wait = min(float(raw.meta.get("retry_after", 0)), self.poll)
        raise Unanswered(f"{self.name}: GET {path} failed ({trouble(raw)}).", raw.status, wait)

    async def document(self, path: str, **query: Any) -> Any:
        return msgspec.json.decode((await self.get(path, query=query)).body)

    async def insist(self, line: Line, ask: Callable[[], Awaitable[T]]) -> T:
        """Asks until there is an answer that makes sense. Raises Unanswered in the end."""
        waited, pauses = 0.0, self.pauses()
        while True:
            try:
                return await ask()
            except Unanswered as error:
                failure = error
            except MISSHAPEN as error:
                failure = Unanswered(f"{self.name}: its reply is unreadable ({shorten(repr(error), 100)}).")
            if waited >= self.poll * (BRIEFLY if closed(line) else DENIED if failure.denied else FAILING):
                raise failure
            if waited > self.poll / 2:
                line.tell(f"{failure.what} Trying again for a while. {SAFE_TO_LEAVE}")
            await asyncio.sleep(pause := max(next(pauses), failure.wait))
            waited += pause


def trouble(raw: Raw) -> str:
    if raw.error:
        return raw.meta.get("detail", raw.error)
    return shorten(f"HTTP {raw.status}: {errors.complaint_in(raw.body).message}")
