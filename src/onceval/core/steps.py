"""A workflow's steps as the ledger has them, and what an operator may find of one that is in doubt."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from onceval.core.dispatch import Finding, Raw
from onceval.core.history import Call, History
from onceval.core.identity import dispatch_id
from onceval.core.records import (
    ENGINE_DIED,
    TARGET,
    Failure,
    Outcome,
    Record,
    Recovery,
    Terminal,
    Trace,
    doubt_document,
)

STEP = "step:"  # how a step's slot begins; a call within a step adds "/" and its own name
NEEDS_RESOLVE = "needs_resolve"
OPERATOR, NOT_RUN = "operator", "not_run"  # as `Raw.error`: the outcome is an operator's word
_RESOLUTION = "resolution"  # the kind of trace


class Resolution(Struct):
    step: str
    finding: Literal["ran", "not_run", "given_up"]
    reason: str
    by: str
    at: float


def steps(history: History) -> Iterator[tuple[str, Call]]:
    for slot, call in history.calls.items():
        if slot.startswith(STEP) and "/" not in slot and call.attempts:
            yield slot.removeprefix(STEP), call


def state(call: Call) -> str:
    if call.bundle:
        return "failed" if call.bundle.crashed else "succeeded"
    return "in_doubt" if call.in_doubt else call.terminal.ending if call.terminal else "pending"


def unresolved(history: History) -> str | None:
    """The step that stops the trial."""
    return (
        None if history.target.terminal else next((id for id, call in steps(history) if call.in_doubt), None)
    )


def resolutions(history: History) -> list[Resolution]:
    return [
        msgspec.json.decode(trace.data, type=Resolution)
        for trace in history.target.traces
        if trace.kind == _RESOLUTION
    ]


def resolving(history: History, resolution: Resolution, output: bytes) -> Iterator[Record]:
    """The records of a finding. Each must be added to the history before the next is taken."""
    slot, target = STEP + resolution.step, history.target
    call = history.calls[slot]
    yield Trace(TARGET, len(target.attempts), _RESOLUTION, msgspec.json.encode(resolution))
    if resolution.finding == "given_up":
        for name, each in (slot, call), (TARGET, target):
            number = len(each.attempts)
            if not each.attempts[-1].failure:
                code = ENGINE_DIED if name else "given_up"
                yield Failure(name, number, code, resolution.reason, doubt=True, spent=True, final=True)
            if not each.terminal:
                yield Terminal(
                    name,
                    number,
                    "in_doubt",
                    "given_up",
                    doubt_document(dispatch_id(history.id, name, number)),
                )
        return
    ran, number = resolution.finding == "ran", len(call.attempts)
    yield Recovery(
        slot, number, call.attempts[-1].recoveries + 1, Finding.TERMINAL if ran else Finding.NOT_DISPATCHED
    )
    yield Outcome(slot, number, None, Raw(0, output, error=OPERATOR if ran else NOT_RUN))
