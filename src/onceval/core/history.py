"""A trial's records, folded into its state. The fold is also the protocol's checker: the engine passes
each record through it before writing, and every reader after reading."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from onceval.core.dispatch import Bundle, Fault, Finding, Sender
from onceval.core.identity import digest
from onceval.core.records import (
    EFFECT,
    TARGET,
    Failure,
    Intent,
    Outcome,
    Record,
    Recovery,
    Score,
    Terminal,
    Trace,
    receipt,
)

_decode_bundle = msgspec.json.Decoder(Bundle).decode


class Breach(Exception):
    """A record that the protocol does not allow where it stands."""


class Attempt(Struct):
    intent: Intent
    outcome: Outcome | None = None
    failure: Failure | None = None
    findings: tuple[Finding, ...] = ()  # on which it was reopened, each time

    @property
    def recoveries(self) -> int:
        return len(self.findings)


class Charge(NamedTuple):
    intent: Intent
    usd: float | None


class Call(Struct):
    attempts: list[Attempt] = []
    terminal: Terminal | None = None
    bundle: Bundle | None = None
    traces: list[Trace] = []

    @property
    def spent(self) -> int:
        return sum(1 for attempt in self.attempts if attempt.failure and attempt.failure.spent)

    @property
    def in_doubt(self) -> bool:
        """As things stand, with no engine at work on it."""
        if self.terminal or not self.attempts:
            return bool(self.terminal and self.terminal.ending == "in_doubt")
        last = self.attempts[-1]
        return last.failure.doubt if last.failure else not (last.outcome or last.intent.resumable)

    def reading(self, sender: Sender) -> Bundle | Fault | None:
        """What the outcome of an open attempt says."""
        if self.terminal or not self.attempts or (last := self.attempts[-1]).failure or not last.outcome:
            return None
        return sender.read(last.outcome.raw, last.intent.at)

    def maybe_lost(self, lost_at: float | None) -> bool:
        """Whether records were lost at that time, and no attempt has been presumed for them since."""
        return lost_at is not None and not any(
            attempt.intent.presumed and attempt.intent.at >= lost_at for attempt in self.attempts
        )

    def traced(self, attempt: int, *kinds: str) -> bool:
        return any(trace.attempt == attempt and trace.kind in kinds for trace in self.traces)

    def charges(self) -> Iterator[Charge]:
        for attempt in self.attempts:
            usd = attempt.failure.usd if attempt.failure else self.terminal.usd if self.terminal else None
            if (
                usd is None
                and attempt.intent.reserve == 0
                and not self.traced(attempt.intent.attempt, EFFECT)
            ):
                usd = 0.0
            yield Charge(attempt.intent, usd)


class History:
    __slots__ = ("calls", "damage", "head", "id", "length", "number", "scores", "target", "verdicts")

    def __init__(self, number: int, trial: bytes) -> None:
        self.number = number  # the ledger's short name for the trial
        self.id = trial
        self.head = trial  # the last link of the trial's hash chain
        self.length = 0
        self.target = Call()
        self.calls = {TARGET: self.target}
        self.scores: dict[bytes, list[Score]] = {}
        self.verdicts: list[Score] = []  # all of them, oldest first
        self.damage = ""  # why the rest of the records could not be folded

    def call(self, slot: str) -> Call:
        return self.calls.get(slot) or self.calls.setdefault(slot, Call())

    def link(self, body: bytes) -> bytes:
        """The hash of the next record, whose stored bytes these are."""
        return digest(self.head + body)

    def add(self, record: Record, head: bytes) -> None:
        """Folds in the next record, whose `link` is `head`."""
        if isinstance(record, Score):
            self._add_score(record)
        else:
            if record.slot != TARGET:
                _require(self.target.attempts, "a call came before the target's")
            _add_to_call(self.call(record.slot), record)
        self.head = head
        self.length += 1

    def _add_score(self, score: Score) -> None:
        call = self.calls.get(score.slot)
        terminal = call.terminal if call else None
        if terminal is None or terminal.ending != "answered":
            raise Breach("a score has no canonical attempt")
        earlier = self.scores.setdefault(score.key, [])
        _require(score.generation == len(earlier) + 1, "score generations are misnumbered")
        due = receipt(terminal.evidence, score.key, score.generation, score.status, score.value, score.reason)
        _require(score.receipt == due, "a score's receipt does not match")
        earlier.append(score)
        self.verdicts.append(score)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Breach(otherwise)


def _add_to_call(call: Call, record: Intent | Outcome | Failure | Recovery | Terminal | Trace) -> None:
    if call.terminal:
        # Only an answer that turns up late may reopen a call.
        late = isinstance(record, Recovery) and call.terminal.ending == "in_doubt"
        _require(late, "a record follows the terminal")
        call.terminal = None
    if isinstance(record, Intent):
        _require(record.attempt == len(call.attempts) + 1, "attempts are misnumbered")
        _require(not call.attempts or call.attempts[-1].failure, "an attempt began before the last failed")
        call.attempts.append(Attempt(record))
        return
    _require(record.attempt == len(call.attempts), "a record names the wrong attempt")
    if isinstance(record, Terminal) and record.ending == "invalid":
        call.terminal = record
        return
    _require(call.attempts, "a record has no intent")
    attempt = call.attempts[-1]
    if isinstance(record, Outcome):
        _require(not attempt.outcome and not attempt.failure, "an attempt has two outcomes")
        attempt.outcome = record
    elif isinstance(record, Trace):
        call.traces.append(record)
    elif isinstance(record, Failure):
        _require(not attempt.failure, "an attempt failed twice")
        _require(attempt.outcome or record.doubt, "an attempt with no outcome is taken for unpaid")
        attempt.failure = record
    elif isinstance(record, Recovery):
        _require(record.number == attempt.recoveries + 1, "recoveries are misnumbered")
        call.attempts[-1] = Attempt(attempt.intent, findings=(*attempt.findings, record.finding))
    elif record.ending == "answered":
        _require(attempt.outcome and not attempt.failure, "an answer has no outcome")
        call.terminal, call.bundle = record, _decode_bundle(record.evidence)
    else:
        _require(attempt.failure, "a call was closed while its attempt was open")
        call.terminal = record
