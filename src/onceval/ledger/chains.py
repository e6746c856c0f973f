"""Checks each writer's hash chain, which shows a record that was dropped, added or moved."""

from dataclasses import dataclass, field

from onceval.ledger import codec
from onceval.ledger.reader import Ledger


@dataclass
class ChainAudit:
    faults: list[str] = field(default_factory=list)
    trials: dict[int, str] = field(default_factory=dict)  # by number: what befell its records
    blind: bool = False  # records are gone, and nothing says whose they were


def audit_chains(ledger: Ledger) -> ChainAudit:
    audit = ChainAudit()
    heads: dict[int, bytes] = {}
    number = end = 0
    for *fields, hashed in ledger.db.rows("SELECT * FROM commits ORDER BY number"):
        commit, writer, _, first, last, _, listed = fields
        if commit != number + 1 or first != end + 1:
            audit.faults.append(f"commits or records are missing between commits {number} and {commit}")
            audit.blind = True
        number, end = commit, last
        rows = ledger.db.run(
            "SELECT seq, trial, hash FROM records WHERE seq BETWEEN ? AND ? ORDER BY seq", first, last
        )
        found = {seq: trial for seq, trial, _ in rows}
        try:
            due = dict(enumerate(codec.decode_trials(listed), first))
        except codec.UNREADABLE:
            due = {}
        previous = heads.get(writer) or ledger.id.encode()
        chained = codec.commit_hash(previous, tuple(fields), (row[2] for row in rows)) == hashed
        heads[writer] = hashed
        if not chained:
            audit.faults.append(f"commit {commit} breaks the hash chain of writer {writer}")
        if due != found:
            _name_trials(audit, due, found)
        if len(due) != last - first + 1:
            audit.blind = True
    for seq, trial in ledger.db.rows("SELECT seq, trial FROM records WHERE seq > ? OR seq < 1", end):
        _name_trials(audit, {}, {seq: trial})
        audit.blind = True
    return audit


def _name_trials(audit: ChainAudit, due: dict[int, int | None], found: dict[int, int | None]) -> None:
    for seq in sorted(due.keys() | found.keys()):
        if due.get(seq, 0) != found.get(seq, 0):
            how = "is missing" if seq not in found else "is in no commit" if seq not in due else "was moved"
            audit.faults.append(f"record {seq} {how}")
            for trial in filter(None, (due.get(seq), found.get(seq))):
                audit.trials.setdefault(trial, f"record {seq} {how}")
