"""What the engine offers a sender for the length of one attempt."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import asyncio

    from onceval.core.dispatch import Sender
    from onceval.core.history import Call, History


class Parked(Exception):
    """The run is stopping, so the attempt is left, as it is stored, for the next run."""


class Line(Protocol):
    history: "History"
    earlier: "History | None"  # the draw that `redo` raised, whose paid calls need not be bought again

    @property
    def id(self) -> str:
        """Names the dispatch."""

    @property
    def stopping(self) -> "asyncio.Event":
        """Once it is set, a deferred sender stops waiting and raises Parked."""

    @property
    def busy(self) -> bool:
        """Whether paced calls are in flight, whose answers may bring a gathering sender more to do."""

    async def begin(self) -> None:
        """Commits the intent. Whatever can be done for free comes before it, and the act at once after."""

    def keep(self, kind: str, data: bytes) -> None:
        """Adds to the attempt's trace, in the next commit. Secrets are masked if they are whole."""

    async def synced(self) -> None:
        """Waits until all that was kept is on disk."""

    async def call_within(self, slot: str, sender: "Sender", request: Any, send: bool = True) -> "Call":
        """Takes a call within the attempt through the protocol. Raises Parked.

        Without `send` it only concludes what it can, and the call has no terminal if it must still be sent.
        """

    def inherit(self, slot: str, call: "Call") -> None:
        """Copies an answered call from the earlier draw. Its cost stays there."""
