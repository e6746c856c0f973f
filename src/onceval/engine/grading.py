"""Scores a trial's canonical answer. A grader's own failure is a hole, and never the target's."""

from collections.abc import Callable
from dataclasses import dataclass

from onceval.core.dispatch import Bundle
from onceval.core.errors import OncevalError
from onceval.core.history import History
from onceval.core.identity import identify
from onceval.core.plan import Case, Check
from onceval.core.records import Score, receipt
from onceval.engine.control import Stopped
from onceval.engine.dispatcher import Act, Dispatcher
from onceval.graders.base import Question, Ungradable, Verdict
from onceval.spec.parts import Graders, NamedGrader


@dataclass
class Grading:
    graders: Graders
    dispatcher: Dispatcher
    again: bool = False  # add a generation even where there is a score
    repay: bool = False  # buy a judge's call again if it brought nothing usable

    async def grade(self, history: History, case: Case, lost_at: Callable[[str], float | None]) -> None:
        terminal, bundle = history.target.terminal, history.target.bundle
        if terminal is None or bundle is None or bundle.crashed:
            return
        done = set()
        for check in case.checks:
            if check.key in done or (check.key in history.scores and not self.again):
                continue
            done.add(check.key)
            status, value, reason = await self._verdict(history, bundle, case, check, lost_at)
            reason = reason and self.dispatcher.secrets.clean(reason)
            generation = len(history.scores.get(check.key, ())) + 1
            signed = receipt(terminal.evidence, check.key, generation, status, value, reason)
            self.dispatcher.journal.batch.append(
                history, Score(check.key, generation, status, value, reason, signed)
            )

    async def _verdict(
        self,
        history: History,
        bundle: Bundle,
        case: Case,
        check: Check,
        lost_at: Callable[[str], float | None],
    ) -> Verdict:
        named: NamedGrader = self.graders.listed[check.column]

        async def ask(question: Question) -> Bundle:
            return await self._ask(history, question, lost_at(named.fingerprint))

        try:
            status, value, reason = await named.grader.grade(bundle, named.grader.reference(case.sample), ask)
            return Verdict(status, None if value is None else float(value), reason)
        except (Stopped, OncevalError):
            raise
        except Ungradable as error:
            return Verdict("unscorable", None, str(error))
        except Exception as error:
            return Verdict("unscorable", None, f"{type(error).__name__}: {error}")

    async def _ask(self, history: History, question: Question, lost_at: float | None) -> Bundle:
        """The slot is named after the question, so any grader that asks it again gets the stored reply."""
        name = identify(question.identity, question.request).hex()[:16]
        rounds = max(1, sum(slot.startswith(name) for slot in history.calls))
        call = history.call(f"{name}.{rounds}")
        if self.repay and call.attempts:
            await self.dispatcher.settle(
                Act(history, f"{name}.{rounds}", question.sender, question.request, lost_at)
            )
            rounds += not (call.bundle and question.usable(call.bundle))
        act = Act(
            history, f"{name}.{rounds}", question.sender, question.request, None if self.repay else lost_at
        )
        await self.dispatcher.settle(act)
        if (call := act.call).bundle:
            return call.bundle
        assert call.terminal
        raise Ungradable(
            f"the judge's call is {call.terminal.ending.replace('_', ' ')} ({call.terminal.code})"
        )
