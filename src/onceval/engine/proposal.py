"""What a command would do to the ledger, worked out without changing or sending anything."""

import time
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from onceval.analysis.evidence import Evidence, current, require_whole
from onceval.analysis.report import moment
from onceval.core.errors import Damage, Mistake, Mistakes
from onceval.core.notes import Origin, Selection
from onceval.core.results import Row
from onceval.engine.changes import changes, dropped_arms
from onceval.engine.losses import Losses
from onceval.engine.survey import Survey
from onceval.ledger.home import Home
from onceval.ledger.reader import Ledger
from onceval.ledger.sqlite import SALVAGE
from onceval.spec.evalfile import Eval
from onceval.spec.planner import Draft
from onceval.spec.redraft import redraft
from onceval.workspace.reads import OWN
from onceval.workspace.sources import file_digest

Command = Literal["run", "fresh", "redo", "recover", "regrade"]


class Request(Struct):
    command: Command
    file: Path
    ledger: str | None = None
    selection: Selection = field(default_factory=Selection)
    experiment: str | None = None  # the one that the user named
    concurrency: int | None = None
    yes: bool = False


class Proposal:
    def __init__(
        self, request: Request, evaluation: Eval, draft: Draft | None, home: Home, ledger: Ledger
    ) -> None:
        """There is no draft for `regrade`, whose trials are the ledger's."""
        self.regraded = None if draft else ledger.experiments.get(request.experiment or "")
        if draft is None:
            require_whole(home, ledger, evaluation.settings.name)
            if self.regraded is None or self.regraded.design.name != evaluation.settings.name:
                raise Mistake(
                    f"The ledger has no such experiment of {evaluation.settings.name}. Run it first."
                )
            draft = redraft(evaluation, ledger, self.regraded)
        self.request, self.eval, self.draft, self.home, self.ledger = request, evaluation, draft, home, ledger
        self.design = draft.design
        self.previous = current(home, ledger, self.design.name)
        self.unobserved = ledger.lacks(home.indexes(self.design.name))
        self.losses = Losses(ledger, self.design.name, self.unobserved, time.time())
        self.survey = self._survey()
        self.id = self.survey.experiment
        self.labels = self.regraded.labels if self.regraded else evaluation.labels
        self.existing = ledger.experiments.get(self.id)

    def _survey(self) -> Survey:
        def survey(origin: Origin) -> Survey:
            return Survey(self.eval, self.draft, self.ledger, self.losses, origin)

        if self.regraded:
            return Survey(
                self.eval, self.draft, self.ledger, self.losses, "regrade", self.regraded.plan.draws
            )
        if self.request.command == "redo":
            return survey("redo")
        plain = survey("run")
        found = self.ledger.experiments.get(plain.experiment)
        resumes = found and found.plan.origin == "fresh" and not found.seals
        return survey("fresh") if self.request.command == "fresh" and not resumes else plain

    @property
    def finished(self) -> bool:
        """Then there is nothing to do, and not a byte changes."""
        return bool(self.existing and self.existing.seal and not self.unobserved)

    def preview(self) -> dict[str, Any]:
        survey, previous = self.survey, self.previous
        targets = [
            {
                "target": label,
                "model": planned.identity.get("model"),
                "planned": self.design.samples * self.design.repeats,
            }
            | {name: getattr(arm, name) for name in ("reused", "holes", "to_run", "redrawn")}
            | {"estimated_usd": arm.estimate}
            for label, planned, arm in zip(self.labels, self.design.arms, survey.arms, strict=True)
        ]
        estimates = [arm.estimate for arm in survey.arms]
        return {
            "experiment": self.id,
            "name": self.design.name,
            "state": "finished" if self.finished else "unfinished" if self.existing else "new",
            "command": self.request.command,
            "samples": self.design.samples,
            "repeats": self.design.repeats,
            "graders": [column.name for column in self.design.columns],
            "planned": self.design.trials,
            **{
                name: sum(getattr(arm, name) for arm in survey.arms)
                for name in ("reused", "holes", "to_run", "redrawn")
            },
            "estimated_usd": None if None in estimates else sum(filter(None, estimates)),
            "reused_from": [moment(at) for at in survey.reused_between],
            "previous": previous.id if previous and previous.id != self.id else None,
            "changes": changes(previous, self.design, self.labels) if previous else [],
            "ledger_lost": bool(self.unobserved),
            "targets": targets,
        }

    def check(self) -> None:
        """Raises if going ahead would break a promise, or needs the user's word."""
        self.ledger.require_readable()
        if not self.existing and (
            faults := self.ledger.db.faults("trials")
        ):  # a trial might not be found again
            raise Damage(f"The ledger {self.home.ledger} is damaged: {faults[0]}. {SALVAGE}")
        self._check_named()
        self._check_reads()
        if self.finished and not self.regraded:
            return
        self._check_judges()
        self.survey.unbounded.check()
        if self.request.yes:
            return
        if billed := sum(arm.billed for arm in self.survey.arms):
            raise Mistake(
                f"{billed:,} of these trials may have been billed already. Add --yes to pay for them again."
            )
        if abandoned := self._abandoned():
            assert self.previous
            raise Mistake(
                f"Experiment {self.previous.id[:12]} is unfinished, and this change abandons {abandoned:,} of its "
                "trials that may have been paid for. Undo the change to resume it, or add --yes to go on."
            )

    def _check_judges(self) -> None:
        budget = self.eval.budget
        for named in (
            self.eval.graders.listed if budget.usd is not None or budget.judge_usd is not None else ()
        ):
            for sender in named.grader.senders:
                if sender.worst_case([{"role": "user", "content": ""}]) is None:
                    why = f"the budget cannot be enforced for {named.name}: {sender.why_unbounded}"
                    self.survey.unbounded.add(named.where, why)

    def _check_named(self) -> None:
        request = self.request
        named = self.ledger.experiments.get(request.experiment or "")
        if named and named.design != self.design and request.command != "regrade":
            what = "; ".join(changes(named, self.design, self.labels))
            raise Mistake(
                f"{request.file} no longer describes experiment {named.id[:12]}: {what}. "
                f"Undo that, or use `onceval run {request.file}` for the eval as it is now."
            )

    def _abandoned(self) -> int:
        previous = self.previous
        if not previous or previous.seal or not (arms := dropped_arms(previous.design, self.design)):
            return 0
        rows = Evidence(self.home, self.ledger, previous).rows(audit=False)
        return sum(arm in arms and _paid(row) for _, arm, row in rows)

    def _check_reads(self) -> None:
        """A file that a function read is no part of its fingerprint, so its change must be caught here."""
        mistakes = Mistakes()
        everything_anew = self.survey.origin == "fresh" and not (
            self.request.selection.limit or self.request.selection.samples
        )
        for named in self.eval.targets:
            if reads := named.target.reads:
                known = {
                    read.path: read.digest for read in self.ledger.reads if read.target == named.fingerprint
                }
                reads.own |= {path for path, digest in known.items() if digest == OWN}
                for path, digest in known.items():
                    if (
                        path not in reads.own
                        and not everything_anew
                        and file_digest(reads.folder / path) != digest
                    ):
                        advice = "Put it back; or to run anew, give the target a new `version` or use --fresh"
                        mistakes.add(named.where, f"{path} has changed since {named.label} read it. {advice}")
                reads.news = [
                    news
                    for news in reads.news
                    if known.get(news[0]) != news[1] and (news[0] not in reads.own or news[1] == OWN)
                ]
                for path in reads.own:
                    reads.sources.drop(path)
        mistakes.check()


def _paid(row: Row) -> bool:
    return row.result != "pending" and bool(row.cost.usd or row.cost.unavailable)
