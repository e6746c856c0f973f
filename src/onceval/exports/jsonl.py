"""Every trial as JSON, streamed."""

from collections.abc import Iterable
from typing import IO

import msgspec

from onceval.analysis.evidence import Evidence
from onceval.analysis.trials import select

_encode = msgspec.json.Encoder().encode


def json_line(trial: object) -> bytes:
    """Some readers break lines at these too, and JSON lets them stand unescaped."""
    data = _encode(trial)
    for character in () if data.isascii() else "\x85\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data


def write_lines(evidence: Evidence, file: IO[bytes]) -> None:
    for trial in select(evidence):
        file.write(json_line(trial) + b"\n")


def write_array(evidence: Evidence, file: IO[bytes]) -> None:
    write_items(select(evidence), file)


def write_items(trials: Iterable[object], file: IO[bytes]) -> None:
    file.write(b"[")
    for index, trial in enumerate(trials):
        file.write(b",\n" * bool(index) + json_line(trial))
    file.write(b"]\n")
