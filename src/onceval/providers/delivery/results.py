"""A batch's results, spooled to a nameless file as they arrive, and looked up by a call's id."""

from collections.abc import Callable
from tempfile import SpooledTemporaryFile

import msgspec

from onceval.providers.http import MAX_REPLY


class Foreign(Exception):
    """These are the results of somebody else's batch."""


class _Named(msgspec.Struct):
    custom_id: str


_decode = msgspec.json.Decoder(_Named).decode


class Results:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._file = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def sink(self, suspect: bool) -> Callable[[bytes], None]:
        """Takes one download, piece by piece. Only whole lines count, so a cut one can be started again."""
        rest = bytearray()

        def take(piece: bytes) -> None:
            *ends, start = piece.split(b"\n")
            for end in ends:
                self._add(bytes(rest) + end, suspect)
                rest.clear()
            if len(rest) < MAX_REPLY:
                rest.extend(start)

        return take

    def _add(self, line: bytes, suspect: bool) -> None:
        try:
            name = _decode(line).custom_id
        except (ValueError, RecursionError):
            return  # its call has no result
        if not name.startswith(self._tag):
            if suspect and not self._places:
                raise Foreign
        elif name not in self._places:
            start = self._file.seek(0, 2)
            self._places[name] = start, self._file.write(line)

    def line(self, name: str) -> bytes:
        start, size = self._places.get(name, (0, 0))
        self._file.seek(start)
        return self._file.read(size)

    def close(self) -> None:
        self._file.close()
