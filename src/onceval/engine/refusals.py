"""The reasons not to go ahead with a proposal. All are found before anything is sent or written."""

from onceval.analysis.evidence import Evidence
from onceval.analysis.groups import require_column
from onceval.core.errors import Damage, Mistake, Mistakes
from onceval.engine.changes import changes, dropped_arms
from onceval.engine.proposal import Proposal
from onceval.ledger.sqlite import SALVAGE


def check(proposal: Proposal) -> None:
    """Raises if going ahead would break a promise, or needs the user's word."""
    request, ledger = proposal.request, proposal.ledger
    ledger.require_readable()
    # A new plan looks its trials up by this index, and would buy again any that it did not find.
    if not proposal.existing and (faults := ledger.db.faults("trials")):
        raise Damage(f"The ledger {proposal.home.ledger} is damaged: {faults[0]}. {SALVAGE}")
    if request.by is not None:
        require_column(proposal.draft.pages(), request.by)
    _same_as_named(proposal)
    _reads_unchanged(proposal)
    if proposal.finished and not proposal.regraded:
        return
    _caps_enforceable(proposal)
    if not request.yes:
        _nothing_paid_again(proposal)


def _same_as_named(proposal: Proposal) -> None:
    request = proposal.request
    named = proposal.ledger.experiments.get(request.experiment or "")
    if named and named.design != proposal.design and not proposal.regraded:
        what = "; ".join(changes(named, proposal.design, proposal.labels))
        raise Mistake(
            f"{request.file} no longer describes experiment {named.id[:12]}: {what}. "
            f"Undo that, or use `onceval run {request.file}` for the eval as it is now."
        )


def _reads_unchanged(proposal: Proposal) -> None:
    """A file that a function read is no part of its fingerprint, so its change must be caught here."""
    mistakes, selection = Mistakes(), proposal.request.selection
    all_anew = proposal.survey.origin == "fresh" and not (selection.limit or selection.samples)
    for named in proposal.eval.targets:
        if reads := named.target.reads:
            known = {
                read.path: read.digest for read in proposal.ledger.reads if read.target == named.fingerprint
            }
            changed = reads.recall(known)
            for path in () if all_anew else changed:
                advice = "Put it back; or to run anew, give the target a new `version` or use --fresh"
                mistakes.add(named.where, f"{path} has changed since {named.label} read it. {advice}")
    mistakes.check()


def _caps_enforceable(proposal: Proposal) -> None:
    budget, unbounded = proposal.eval.budget, proposal.survey.unbounded
    if budget.usd is not None or budget.judge_usd is not None:
        for named in proposal.eval.graders.listed:
            for sender in named.grader.senders:
                if sender.worst_case([{"role": "user", "content": ""}]) is None:
                    unbounded.add(
                        named.where, f"the budget cannot be enforced for {named.name}: {sender.why_unbounded}"
                    )
    unbounded.check()


def _nothing_paid_again(proposal: Proposal) -> None:
    if billed := sum(arm.billed for arm in proposal.survey.arms):
        raise Mistake(
            f"{billed:,} of these trials may have been billed already. Add --yes to pay for them again."
        )
    previous = proposal.previous
    if previous and not previous.seal and (arms := dropped_arms(previous.design, proposal.design)):
        rows = Evidence(proposal.home, proposal.ledger, previous).rows(audit=False)
        # Crashes that were set aside are no loss: mending the target is what their stop asked for.
        set_aside = getattr(previous.latest, "reason", "") == "crashing_alike"
        costly = (row for _, arm, row in rows if arm in arms and (row.cost.usd or row.cost.unavailable))
        if abandoned := sum(row.result != "pending" or not set_aside for row in costly):
            raise Mistake(
                f"Experiment {previous.id[:12]} is unfinished, and this change abandons {abandoned:,} of its "
                "trials that may have been paid for. Undo the change to resume it, or add --yes to go on."
            )
