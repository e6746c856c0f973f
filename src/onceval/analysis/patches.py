"""What an agent's attempts left: patches, and the output that was stored on the way."""

import re
from typing import Any, NamedTuple

import msgspec

from onceval.analysis.evidence import Evidence, arm_of
from onceval.core.errors import Mistake
from onceval.core.history import History
from onceval.core.identity import digest
from onceval.core.plan import Trial
from onceval.core.results import Row


class Change(NamedTuple):
    trial: Trial
    attempt: int
    canonical: bool
    patch: bytes
    start: dict[str, Any]  # names the base


def summary(patch: bytes) -> dict[str, Any]:
    """In place of a patch, which may be large."""
    files = len(set(re.findall(rb"(?m)^diff --git .*", patch)))
    return {"bytes": len(patch), "files": files, "digest": digest(patch).hex()}


def printed(history: History, attempt: int) -> dict[str, str]:
    """By an attempt's latest launch."""
    streams: dict[str, list[bytes]] = {}
    for trace in history.target.traces:
        if trace.attempt == attempt and trace.kind == "launch":
            streams = {}
        elif trace.attempt == attempt and trace.kind in ("stdout", "stderr"):
            streams.setdefault(trace.kind, []).append(trace.data)
    return {name: b"".join(pieces).decode(errors="replace") for name, pieces in streams.items()}


def one_change(evidence: Evidence, which: str, target: str | None, attempt: int | None) -> Change:
    """Of the one trial that a sample's id or the beginning of a trial's names. Raises Mistake."""
    arm = None if target is None else arm_of(evidence.experiment, target)

    def wanted(trial: Trial, _: Row | None) -> bool:
        named = which == trial.slot.case.id or (len(which) >= 6 and trial.id.hex().startswith(which.lower()))
        return named and arm in (None, trial.slot.arm)

    found = list(evidence.trials(wanted=wanted))
    if not found:
        raise Mistake(f"No sample or trial here has the id {which!r}. `onceval show` lists them.")
    if len(found) > 1:
        ids = ", ".join(trial.id.hex()[:12] for trial, _, _ in found[:10])
        raise Mistake(f"{which!r} has {len(found):,} trials. Name one of them: {ids}")
    trial, row, history = found[0]
    attempts = [] if history.damage else history.target.attempts
    for tried in reversed(attempts):
        meta = tried.outcome.raw.meta if tried.outcome else {}
        if "patch" in meta and attempt in (None, tried.intent.attempt):
            start = msgspec.json.decode(meta["start"])
            return Change(trial, tried.intent.attempt, not tried.failure, meta["patch"].encode(), start)
    what = f"Attempt {attempt} of this trial" if attempt else f"This trial ({row.result.replace('_', ' ')})"
    raise Mistake(f"{what} has no patch. Only an agent that ran to an end leaves one.")
