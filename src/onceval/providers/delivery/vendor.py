"""What differs between the two batch APIs."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, Protocol

from msgspec import Struct

from onceval.core.dispatch import Raw
from onceval.providers.delivery.service import Service
from onceval.providers.wire import Json

SKEW = 86400  # seconds by which our clock and the provider's may differ


class Note(Struct, omit_defaults=True):
    """What each call of a batch keeps in its trace: all that is needed to find the batch, and itself in it."""

    tag: str  # random, since another copy of the eval names its dispatches alike
    count: int
    at: float
    file: str = ""
    id: str = ""
    number: int = 0  # of the call's line, from 1


def custom_id(tag: str, number: int) -> str:
    return f"{tag}-{number}"


class State(NamedTuple):
    id: str
    ended: bool
    created: float
    ours: bool | None  # None if only its results can tell
    files: tuple[str, ...] = ()  # the paths of its results
    instead: Callable[[int], Raw] | None = None  # the outcome of each line, if it ended with nothing run


class Vendor(Protocol):
    PATH: str
    CURSOR: str  # the query parameter for the next page
    MOST_CALLS: int
    MOST_BYTES: int

    def entry(self, name: str, body: bytes) -> bytes:
        """One call as it is sent."""

    async def upload(self, entries: list[bytes]) -> str | Raw:
        """Whatever can be sent for free. Gives the file's id, if there is one, or the failure."""

    def order(self, note: Note, entries: list[bytes]) -> bytes:
        """The body of the request that creates the batch."""

    def state(self, document: Json, note: Note) -> State: ...

    def outcome(self, line: bytes) -> Raw:
        """What a line of the results says."""


async def candidates(vendor: Vendor, service: Service, note: Note) -> AsyncIterator[State]:
    """The listed batches that are, or may be, the noted one. Both vendors list the newest first."""
    cursor: dict[str, str] = {}
    while True:
        page = await service.document(vendor.PATH, limit=100, **cursor)
        states = [vendor.state(document, note) for document in page["data"]]
        for state in states:
            if state.ours or (state.ours is None and abs(state.created - note.at) < SKEW):
                yield state
        if not (page.get("has_more") and states) or states[-1].created < note.at - SKEW:
            return
        if cursor == (cursor := {vendor.CURSOR: states[-1].id}):
            raise ValueError("the listing does not advance")
