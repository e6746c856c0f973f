"""One call's reply as it arrives, for each client that is waiting for it."""

import asyncio
from collections.abc import AsyncIterator, Callable

from onceval.core.dispatch import Bundle, Raw


class Restarted(Exception):
    """A stream broke, and what was passed on of it cannot be taken back."""


class Flight:
    def __init__(self) -> None:
        self.slot = ""
        self.reply: Raw | None = None
        self.bundle: Bundle | None = None
        self.reserve = 0.0
        self.listeners = 0
        self.delivered = False
        self._over = False
        self._arrived = bytearray()
        self._changed = asyncio.Event()

    def on_send(self) -> Callable[[bytes], None]:
        arrived = self._arrived = bytearray()

        def feed(piece: bytes) -> None:
            arrived.extend(piece)
            self._wake()

        return feed

    def land(self, reply: Raw | None, bundle: Bundle | None = None) -> None:
        """Called once the outcome is on disk. With no reply, the attempt is over."""
        self.reply, self.bundle, self._over = reply, bundle, True
        if not self.listeners:
            self._arrived = bytearray()
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def landed(self) -> Raw | None:
        while not self._over:
            await self._changed.wait()
        return self.reply

    async def lines(self) -> AsyncIterator[bytes]:
        """A live stream in whole lines, so that a secret is never split. Nothing, if it is over already."""
        source, sent = self._arrived, 0
        while sent or not self._over:
            changed, over = self._changed, self._over
            if source is not self._arrived:
                if sent:
                    raise Restarted
                source = self._arrived
            end = len(source) if over else source.rfind(b"\n") + 1
            if end > sent and (sent or source.lstrip().startswith((b"data:", b"event:", b":"))):
                piece, sent = bytes(source[sent:end]), end
                yield piece
            if over:
                self._arrived = self._arrived if self.listeners > 1 else bytearray()
                return
            await changed.wait()
