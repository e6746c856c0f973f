"""Masks a secret that a stream spells out over several events, where no search of the bytes finds it."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from onceval.core.secrets import MASK, Secrets

_PIECE = re.compile(
    rb'"(content|text|delta|refusal|reasoning|reasoning_content|thinking|arguments|partial_json)"'
    rb'\s*:\s*"((?:[^"\\]++|\\.)*+)'
)


def mask_pieces(stream: bytes, secrets: Secrets) -> bytes:
    """Changes only the bytes of the secrets, so the rest of the evidence stays as it came."""
    if not secrets.spellings:
        return stream
    fields: defaultdict[bytes, list[re.Match[bytes]]] = defaultdict(list)
    for piece in _PIECE.finditer(stream):
        fields[piece[1]].append(piece)
    edits: list[tuple[int, int, bytes]] = []
    for pieces in fields.values():
        text = b"".join([piece[2] for piece in pieces])
        if any(spelling in text for spelling in secrets.spellings):
            edits += _edits(pieces, re.finditer(b"|".join(map(re.escape, secrets.spellings)), text))
    kept, position = [], 0
    for start, end, replacement in sorted(edits):
        kept += [stream[position:start], replacement]
        position = end
    return b"".join([*kept, stream[position:]])


def _edits(
    pieces: list[re.Match[bytes]], found: Iterator[re.Match[bytes]]
) -> Iterator[tuple[int, int, bytes]]:
    """Maps places in the joined text back to the stream. The mask goes where the secret begins."""
    starts = list(accumulate((len(piece[2]) for piece in pieces), initial=0))
    for secret in found:
        first = bisect_right(starts, secret.start()) - 1
        for index in range(first, bisect_left(starts, secret.end())):
            shift = pieces[index].start(2) - starts[index]
            start, end = max(secret.start(), starts[index]), min(secret.end(), starts[index + 1])
            yield start + shift, end + shift, MASK.encode() if index == first else b""
