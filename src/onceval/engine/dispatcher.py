"""The one protocol for every paid act: commit the intent, send, commit the raw outcome, then read it.

`settle` carries a call from whatever the ledger holds of it to its terminal. It keeps no state of its
own between steps, so a fresh call and one resumed after a crash take the same path.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from onceval.core.decide import Policy, Remedy, Step, next_step, remedy
from onceval.core.dispatch import QUOTA, Blame, Bundle, Fault, Finding, Raw, Sender
from onceval.core.errors import Halt
from onceval.core.history import Call, History
from onceval.core.identity import dispatch_id
from onceval.core.records import (
    ALIKE,
    CANCELLED,
    ENGINE_DIED,
    LEDGER_LOST,
    Ending,
    Failure,
    Intent,
    Outcome,
    Record,
    Recovery,
    Terminal,
    doubt_document,
)
from onceval.core.secrets import Secrets
from onceval.engine.budget import Purse, cost_of
from onceval.engine.control import Control, Stopped
from onceval.engine.pacing import Pacing, Ticket, backoff
from onceval.ledger.journal import Journal

Reading = Bundle | Fault | None

_encode = msgspec.json.Encoder().encode


class Held(Exception):
    """The outcome is stored, and what it means is left for later."""


@dataclass(slots=True, eq=False)
class Act:
    history: History
    slot: str
    sender: Sender
    request: Any
    lost_at: float | None = None  # a ledger that was lost at this time may have held this call
    before_send: Callable[[], None] | None = None
    after_send: Callable[[], None] | None = None
    hold: Callable[[Bundle | Fault], bool] | None = None
    ticket: Ticket | None = None  # of its last send by this engine
    excused: bool = False  # that send's failure was not its own

    @property
    def call(self) -> Call:
        return self.history.call(self.slot)

    @property
    def id(self) -> str:
        return dispatch_id(self.history.id, self.slot, len(self.call.attempts))


@dataclass
class Dispatcher:
    journal: Journal
    pacing: Pacing
    purse: Purse
    control: Control
    secrets: Secrets
    max_attempts: int

    def __post_init__(self) -> None:
        self._stopping = asyncio.Event()

    def wake(self) -> None:
        """Lets all that waits see that the run is stopping."""
        self._stopping.set()
        self.pacing.admit()

    async def settle(self, act: Act) -> None:
        """Returns once the call has its terminal. Raises Stopped or Held if it has none yet."""
        call, policy = act.call, Policy(self.max_attempts, act.sender.retry_safe)
        reading = self._read(act)
        while (step := next_step(call, reading, policy)) is not Step.NOTHING:
            if reading and act.hold and act.hold(reading):
                raise Held
            reading = await self._take(step, act, reading, policy)

    async def _take(self, step: Step, act: Act, reading: Reading, policy: Policy) -> Reading:
        """Gives the reading of the new outcome, if the step brought one."""
        match step, reading:
            case Step.DISPATCH, _ if self._maybe_lost(act):
                self._presume(act)
            case Step.DISPATCH, _:
                return await self._dispatch(act)
            case Step.RECONCILE, Fault() | None as fault:
                return await self._reconcile(act, fault, policy)
            case Step.FINISH, Bundle() as bundle:
                self._finish(act, bundle)
            case Step.FAIL, Fault() as fault:
                await self._fail(act, fault)
            case _:
                self._close(act, "blocked")
        return None

    def _append(self, act: Act, record: Record) -> None:
        self.journal.batch.append(act.history, record)

    def _read(self, act: Act) -> Reading:
        """What the outcome of an open attempt says."""
        call = act.call
        if call.terminal or not call.attempts or (last := call.attempts[-1]).failure or not last.outcome:
            return None
        return act.sender.read(last.outcome.raw, last.intent.at)

    async def _dispatch(self, act: Act, repay: bool = False) -> Reading:
        call = act.call
        if act.ticket:
            await self._pause(backoff(len(call.attempts)))
        return await self._send(
            act, lambda reserve: Intent(act.slot, len(call.attempts) + 1, time.time(), reserve, repay), True
        )

    async def _send(self, act: Act, intent: Callable[[float | None], Record], pays: bool) -> Reading:
        # All waiting comes first, since an intent is written only when the send follows at once.
        ticket = await self.pacing.enter(act.sender, act)
        place = [ticket]
        try:
            if act.before_send:
                act.before_send()
            reserved = await self.purse.reserve(act.slot, act.sender.worst_case(act.request) if pays else 0.0)
            usd = None
            try:
                act.ticket = ticket
                raw = await self._exchange(act, intent(reserved))
                # The next intent may share this outcome's commit: it cannot reach the disk before it.
                if raw.status == 200 and not raw.error:
                    self.pacing.leave(place.pop())
                await self.journal.synced()
                reading = self._read(act)
                assert reading
                usd = cost_of(reading)
                self._learn(act, ticket, reading)
                return reading
            finally:
                self.purse.release(act.slot, reserved, usd if pays else None)
        finally:
            ticket.endpoint.unread -= 1
            if place:
                self.pacing.leave(ticket)

    async def _exchange(self, act: Act, intent: Record) -> Raw:
        self._append(act, intent)
        clock = asyncio.get_running_loop().time
        try:
            await self.journal.synced()
            started = clock()
            raw = await act.sender.send(act.request, act.id)
        except asyncio.CancelledError:
            self._append(
                act, Failure(act.slot, len(act.call.attempts), CANCELLED, "", True, True, final=True)
            )
            self._close(act, "in_doubt")
            raise
        if act.after_send:
            act.after_send()
        self._keep(act, raw, round((clock() - started) * 1000, 3))
        return raw

    def _keep(self, act: Act, raw: Raw, ms: float | None) -> None:
        raw.body, raw.meta = self.secrets.scrub(raw.body), raw.meta and self.secrets.clean(raw.meta)
        self._append(act, Outcome(act.slot, len(act.call.attempts), ms, raw))

    def _learn(self, act: Act, ticket: Ticket, reading: Bundle | Fault) -> None:
        act.excused = False
        if isinstance(reading, Bundle) or reading.blame is Blame.REJECTED:
            self.pacing.answered(ticket)
        elif reading.blame is Blame.RUN or reading.code == QUOTA:
            self.control.stop(Halt(reading.code, f"{act.sender.endpoint}: {reading.detail}"))
        else:
            act.excused = self.pacing.failed(ticket, reading)

    def _finish(self, act: Act, bundle: Bundle) -> None:
        attempt = act.call.attempts[-1]
        assert attempt.outcome
        if bundle.ms is not None:
            bundle.ms = attempt.outcome.ms
        evidence = _encode(bundle)
        if self.secrets.scrub(evidence) != evidence:  # it was spelled another way in the raw reply
            evidence = _encode(self.secrets.clean(msgspec.json.decode(evidence)))
        recovered = act.ticket is None or attempt.recoveries > 0
        self._append(act, Terminal(act.slot, attempt.intent.attempt, "answered", "", evidence, recovered))

    async def _fail(self, act: Act, fault: Fault) -> None:
        final = fault.blame is Blame.REJECTED
        excused = fault.blame is Blame.RUN or act.excused
        if not (final or excused) and act.ticket:
            excused = await self.pacing.shared(act.ticket, fault)
        doubt, detail = fault.blame is Blame.MAYBE_PAID, self.secrets.clean(fault.detail)
        # A call that may have been billed always counts, or an outage could buy it without end.
        spent = doubt or not excused
        self._append(
            act,
            Failure(
                act.slot, len(act.call.attempts), fault.code, detail, doubt, spent, cost_of(fault), final
            ),
        )

    def _close(self, act: Act, ending: Ending) -> None:
        failure = act.call.attempts[-1].failure
        assert failure
        evidence = doubt_document(act.id) if ending == "in_doubt" else b""
        self._append(act, Terminal(act.slot, failure.attempt, ending, failure.code, evidence))
        self.pacing.forget(act.sender, act)

    async def _reconcile(self, act: Act, fault: Fault | None, policy: Policy) -> Reading:
        attempt = act.call.attempts[-1]
        if not attempt.failure:
            cause = LEDGER_LOST if attempt.intent.presumed else ENGINE_DIED
            act.excused = True
            await self._fail(act, fault or Fault(Blame.MAYBE_PAID, cause))
        finding, raw = await act.sender.reconcile(act.request, act.id)
        if finding is not Finding.TERMINAL and (attempt.intent.presumed or self._maybe_lost(act)):
            finding = Finding.AMBIGUOUS  # the lost ledger may have gone on to attempts that we cannot name
        worst_case = act.sender.worst_case(act.request)
        recovery = Recovery(act.slot, attempt.intent.attempt, attempt.recoveries + 1, finding)
        match remedy(act.call, finding, policy, self.purse.can_repay(worst_case)):
            case Remedy.ACCEPT:
                assert raw
                return await self._accept(act, recovery, raw)
            case Remedy.RESUME:
                return await self._send(act, lambda _: recovery, pays=False)  # its reservation still stands
            case Remedy.RETRY:
                return await self._dispatch(act)
            case Remedy.REPAY:
                self.purse.repay(worst_case)
                return await self._dispatch(act, repay=True)
            case Remedy.DOUBT:
                self._close(act, "in_doubt")
                return None
            case Remedy.MANUAL:
                raise Held

    async def _accept(self, act: Act, recovery: Recovery, raw: Raw) -> Reading:
        self._append(act, recovery)
        self._keep(act, raw, None)
        await self.journal.synced()
        return self._read(act)

    async def reopen(self, act: Act) -> None:
        """Asks again about a call that was closed in doubt, in case its answer has turned up since."""
        attempt = act.call.attempts[-1]
        finding, raw = await act.sender.reconcile(act.request, act.id)
        if (
            finding is Finding.TERMINAL
            and raw
            and isinstance(act.sender.read(raw, attempt.intent.at), Bundle)
        ):
            await self._accept(
                act, Recovery(act.slot, attempt.intent.attempt, attempt.recoveries + 1, finding), raw
            )

    def void(self, act: Act) -> None:
        """Sets a held outcome aside as the whole run's fault, which leaves the trial pending."""
        reading = self._read(act)
        assert reading
        detail = self.secrets.clean(reading.detail)
        self._append(
            act, Failure(act.slot, len(act.call.attempts), ALIKE, detail, False, False, cost_of(reading))
        )

    @staticmethod
    def _maybe_lost(act: Act) -> bool:
        since = act.lost_at
        return since is not None and not any(
            a.intent.presumed and a.intent.at >= since for a in act.call.attempts
        )

    def _presume(self, act: Act) -> None:
        at, reserve = max(time.time(), act.lost_at or 0), act.sender.worst_case(act.request)
        self._append(act, Intent(act.slot, len(act.call.attempts) + 1, at, reserve, presumed=True))

    async def _pause(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._stopping.wait()
        except TimeoutError:
            return
        raise Stopped
