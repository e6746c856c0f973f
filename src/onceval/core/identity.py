"""Every id is a hash of canonical JSON. Changing anything here changes what a ledger can reuse."""

from hashlib import sha256
from typing import Any

import msgspec

canonical = msgspec.json.Encoder(order="sorted").encode


def digest(data: bytes) -> bytes:
    """SHA-256 cut to 128 bits, since every record carries one."""
    return sha256(data).digest()[:16]


def identify(*parts: Any) -> bytes:
    return digest(canonical(parts))


def trial_id(key: bytes, repeat: int, draw: int) -> bytes:
    return digest(b"%b%d:%d" % (key, repeat, draw))


def dispatch_id(trial: bytes, slot: str, ordinal: int) -> str:
    """Names an attempt, and the act that it dispatches."""
    return f"{trial.hex()}-{slot}-{ordinal}" if slot else f"{trial.hex()}-{ordinal}"


def as_text(value: Any) -> str:
    """Text stays as it is. Anything else is shown to targets and graders as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
