"""Stores an agent's output as it arrives, so that a crash keeps what there was."""

import asyncio

from onceval.core.line import Line
from onceval.core.secrets import Secrets

INTERVAL = 0.25


class Recorder:
    def __init__(self, line: Line, secrets: Secrets) -> None:
        self._line, self._secrets = line, secrets
        self._held = {"stdout": bytearray(), "stderr": bytearray()}
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self._line.keep("launch", b"")  # a replay prints it all again, within the same attempt

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        self._store(last=True)

    def add(self, stream: str, data: bytes) -> None:
        self._held[stream] += data
        self._timer = self._timer or asyncio.get_running_loop().call_later(INTERVAL, self._store)

    def _store(self, last: bool = False) -> None:
        self._timer = None
        for stream, held in self._held.items():
            data = self._secrets.scrub(bytes(held))
            end = len(data) if last else len(data) - self._unfinished(data)
            held[:] = data[end:]
            if end:
                self._line.keep(stream, data[:end])

    def _unfinished(self, data: bytes) -> int:
        """How much of the end may be the beginning of a secret. Only a whole one can be masked."""
        if self._secrets.patterns:  # which could match anything in a line
            return len(data.rpartition(b"\n")[2])
        spellings = self._secrets.spellings
        return max((n for s in spellings for n in range(1, len(s)) if data.endswith(s[:n])), default=0)
