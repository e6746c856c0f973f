"""One batch at the provider: found, polled and downloaded once, for all the calls that wait on it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote

import msgspec

from onceval.core.dispatch import Blame, Raw
from onceval.core.line import Line
from onceval.providers.delivery.outcomes import BATCH, GONE, no_reply
from onceval.providers.delivery.results import Foreign, Results
from onceval.providers.delivery.service import SAFE_TO_LEAVE, Service, Unanswered, closed, stoppable
from onceval.providers.delivery.vendor import Note, State, Vendor, candidates, custom_id
from onceval.providers.wire import MISSHAPEN

SEARCH = 2.0  # times `poll`: no vendor promises that its listing is complete at once
KEPT = 29 * 86400  # seconds for which both vendors keep results
SLICE = 500  # outcomes that are handed out between two commits, so that memory holds no more
LINE_BYTES = 4000  # of a usual result, for the time limit of a download


@dataclass(slots=True)
class Member:
    line: Line
    number: int = 0
    body: bytes = b""
    outcome: "asyncio.Future[Raw]" = field(default_factory=asyncio.Future)

    def note(self, note: Note) -> None:
        if not (self.outcome.done() or closed(self.line)):
            self.line.keep(BATCH, msgspec.json.encode(msgspec.structs.replace(note, number=self.number)))

    def settle(self, raw: Raw) -> None:
        if not self.outcome.done():
            self.outcome.set_result(raw)


def fail(members: Iterable[Member], error: Exception) -> None:
    for member in members:
        if not member.outcome.done():
            member.outcome.set_exception(error)


class Batch:
    def __init__(
        self, vendor: Vendor, service: Service, note: Note, seen: Callable[[Raw, int], None]
    ) -> None:
        """`seen` is shown each outcome, with the size of the batch."""
        self.task: asyncio.Task[None] | None = None
        self._vendor, self._service, self._note, self._seen = vendor, service, note, seen
        self._members: deque[Member] = deque()
        self._results = Results(note.tag)
        self._collected = False
        self._ended: State | None = None

    def attach(self, member: Member) -> None:
        self._members.append(member)
        if self.task is None or self.task.done():
            self.task = asyncio.create_task(self._serve(member.line))

    def named(self, name: str) -> None:
        self._note.id = name
        for member in self._members:
            member.note(self._note)

    async def _serve(self, line: Line) -> None:
        try:
            if not self._collected:
                self._ended = await stoppable(line, self._collect(line))
                self._collected = True
            while self._members:  # they are at hand, so a stop lets them all be stored
                for _ in range(min(SLICE, len(self._members))):
                    raw = self._outcome(self._members[0].number)
                    self._seen(raw, self._note.count)
                    self._members.popleft().settle(raw)
                await asyncio.sleep(0)
                await line.synced()
        except Exception as error:
            fail(self._members, error)
            self._members.clear()

    def _outcome(self, number: int) -> Raw:
        if self._ended is None:
            return no_reply(BATCH, Blame.MAYBE_PAID, GONE, "the provider shows no such batch")
        if self._ended.instead:
            return self._ended.instead(number)
        result = self._results.line(custom_id(self._note.tag, number))
        with suppress(*MISSHAPEN):
            return self._vendor.outcome(result)
        detail = f"{self._ended.id} has no readable result for it"
        return no_reply(BATCH, Blame.MAYBE_PAID, "missing_result", detail, result)

    async def _collect(self, line: Line) -> State | None:
        """The batch once it has ended and its results are here. None if they are not to be had."""
        service, note = self._service, self._note
        if not (note.id or await self._search(line)):
            return None
        try:
            if (state := await self._wait(line)) is None:
                return None
            for pause in (0, service.poll / 30):  # a file may be cut at a line's end with no sign of it
                if len(self._results) < note.count and not state.instead:
                    await asyncio.sleep(pause)
                    await self._download(state, line)
        except Unanswered as error:
            if error.status != 404:
                raise
            if time.time() > note.at + KEPT:
                return None
            raise Unanswered(f"{error.what} Is this the key that made the batch?", 404) from None
        return state

    async def _wait(self, line: Line) -> State | None:
        service, note = self._service, self._note

        async def look() -> State:
            document = await service.document(f"{self._vendor.PATH}/{quote(note.id, safe='')}")
            return self._vendor.state(document, note)

        pauses = service.pauses()
        while not (state := await service.insist(line, look)).ended:
            if time.time() > note.at + KEPT or not self._may_wait(line, f"the batch {note.id}"):
                return None
            await asyncio.sleep(next(pauses))
        return state

    def _may_wait(self, line: Line, what: str) -> bool:
        what += f" ({self._note.count:,} calls to {self._service.name})"
        if closed(line):
            line.tell(f"Still running: {what}. Run `onceval recover` again later.")
        else:
            line.tell(f"Waiting for {what}, for up to 24 hours. {SAFE_TO_LEAVE}")
        return not closed(line)

    async def _search(self, line: Line) -> bool:
        """Looks for a batch whose id never reached the ledger."""
        service, note = self._service, self._note
        line.tell(f"Looking for a batch of {note.count:,} calls to {service.name}, whose id was not stored.")
        others: set[str] = set()

        async def listed() -> list[State]:
            return [
                state async for state in candidates(self._vendor, service, note) if state.id not in others
            ]

        pauses, patience = service.pauses(), service.pauses(0 if closed(line) else SEARCH)
        while True:
            states = await service.insist(line, listed)
            for state in states:
                if state.ours or (state.ended and await self._holds_ours(state, line)):
                    self.named(state.id)
                    return True
            others.update(state.id for state in states if state.ended)
            if all(state.ended for state in states):
                pause = next(patience, None)
            else:
                pause = next(pauses) if self._may_wait(line, "a batch that may be ours") else None
            if pause is None:
                line.tell("It was not found, and is not sent again. `onceval recover` looks once more.")
                return False
            await asyncio.sleep(pause)

    async def _holds_ours(self, state: State, line: Line) -> bool:
        try:
            await self._download(state, line, suspect=True)
        except Foreign:
            pass
        except Unanswered as error:
            if error.status != 404:  # its owner may have deleted it
                raise
        return len(self._results) > 0

    async def _download(self, state: State, line: Line, suspect: bool = False) -> None:
        async def fetch(path: str) -> None:
            sink = self._results.sink(suspect)
            await self._service.get(path, size=LINE_BYTES * self._note.count, sink=sink)
            sink(b"\n")

        for path in state.files:
            await self._service.insist(line, partial(fetch, path))

    def close(self) -> None:
        if self.task:
            self.task.cancel()
        self._results.close()
