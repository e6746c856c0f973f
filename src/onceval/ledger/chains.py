"""Checks each writer's hash chain, which shows a record that was dropped, added, moved or rewritten."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from onceval.core.errors import Damage
from onceval.ledger import codec
from onceval.ledger.reader import Ledger

Owners = dict[int, Any]  # by seq: the number of a record's trial, or None for a note


class ChainAudit:
    def __init__(self, ledger: Ledger) -> None:
        self.faults: list[str] = []
        self.trials: dict[int, str] = {}  # by number: what befell its records
        self.listed: set[int | None] = set()  # the trials that commits name
        self.blind = False  # records are gone, and nothing says whose they were
        self._ledger = ledger
        self._last: dict[int, int] = {}  # by trial: the highest seq in question
        self._broken: dict[int, Owners] = {}  # commits that list their records rightly, but do not hash
        self._heads: dict[int, tuple[int, bytes, bytes]] = {}  # by writer: last commit, stored and due hash

    def run(self, cut: bool) -> None:
        number = end = 0
        try:
            with self._ledger.typed():
                for *fields, hashed in self._ledger.db.rows("SELECT * FROM commits ORDER BY number"):
                    commit, _, _, first, last, *_ = fields
                    if gap := (commit, first) != (number + 1, end + 1):
                        self._lose(f"commits or records are missing between commits {number} and {commit}")
                    self._check(tuple(fields), hashed, gap)
                    number, end = commit, max(end, last)
            beyond = self._ledger.db.run("SELECT seq, trial FROM records WHERE seq > ? OR seq < 1", end)
            self.blind |= bool(beyond)
            self._compare({}, {} if cut else dict(beyond))
            self._explain()
            self._clear()
        except Damage as damage:
            self._lose(str(damage))

    def _lose(self, fault: str) -> None:
        self.faults.append(fault)
        self.blind = True

    def _blame(self, trial: Any, seq: int, why: str) -> None:
        if isinstance(trial, int):
            self.trials.setdefault(trial, why)
            self._last[trial] = max(seq, self._last.get(trial, 0))

    def _check(self, fields: tuple[Any, ...], hashed: bytes, after_gap: bool) -> None:
        commit, writer, _, first, last, _, listing = fields
        sql = "SELECT seq, trial, hash FROM records WHERE seq BETWEEN ? AND ? ORDER BY seq"
        rows, due = self._ledger.db.run(sql, first, last), {}
        with suppress(*codec.UNREADABLE):
            due = dict(enumerate(codec.decode_trials(listing), first))
        self.listed.update(due.values())
        self.blind |= len(due) != last - first + 1
        found = {seq: trial for seq, trial, _ in rows}
        self._compare(due, found)
        hashes = [row[2] for row in rows if isinstance(row[2], bytes)]
        seed = self._ledger.id.encode()
        before, previous, mended = self._heads.get(writer, (0, seed, seed))
        computed = codec.commit_hash(previous, fields, hashes)
        if computed != hashed and codec.commit_hash(mended, fields, hashes) == hashed:
            computed = hashed
            self._broken.pop(before, None)  # this one vouches for all of the one before but its hash
        self._heads[writer] = commit, hashed if isinstance(hashed, bytes) else computed, computed
        if computed != hashed:
            self.faults.append(f"commit {commit} breaks the hash chain of writer {writer}")
            if due == found and not after_gap:
                self._broken[commit] = found

    def _compare(self, due: Owners, found: Owners) -> None:
        for seq in sorted(due.keys() | found.keys()) if due != found else ():
            if due.get(seq, 0) != found.get(seq, 0):
                how = (
                    "is missing" if seq not in found else "is in no commit" if seq not in due else "was moved"
                )
                self.faults.append(fault := f"record {seq} {how}")
                self.blind |= due.get(seq, 0) is None  # that note may have told of a loss
                self._blame(due.get(seq), seq, fault)
                self._blame(found.get(seq), seq, fault)

    def _explain(self) -> None:
        """A broken commit is laid to those of its trials that show damage. If none does, any may be forged."""
        rewritten = {trial for trial, *_ in disowned(self._ledger)} if self._broken else set()
        for commit, owners in self._broken.items():
            trials = set(filter(None, owners.values()))
            damaged = {history.number for history in self._ledger.histories(trials) if history.damage}
            culprits = damaged | (trials & rewritten) or trials
            for seq, trial in owners.items():
                if trial in culprits:
                    self._blame(trial, seq, f"its records are not those that commit {commit} was made of")

    def _clear(self) -> None:
        """A seal that still matches vouches for the records before it, whatever befell their commits."""
        doubtful = {seq for owners in self._broken.values() for seq in owners}
        for experiment in self._ledger.experiments.values() if self.trials else ():
            for seq, seal in experiment.seals[-1:]:
                if seq not in doubtful and self._ledger.bears_out(experiment, seq, seal):
                    for trial in self._ledger.listed(experiment):
                        if self._last.get(trial, seq) < seq:
                            self.trials.pop(trial, None)


def audit_chains(ledger: Ledger, cut: bool = False) -> ChainAudit:
    """`cut` says that the last commits are known to be lost, which explains records that have none."""
    audit = ChainAudit(ledger)
    with ledger.snapshot():
        audit.run(cut)
    return audit


def disowned(ledger: Ledger) -> Iterator[tuple[int, int, bytes]]:
    """Trials that lack the record which a stored result was made from, with the length and head that it names."""
    results = "SELECT trial, row FROM results JOIN planned USING (experiment, position, arm)"
    record = "SELECT hash FROM records WHERE trial = ? AND n = ?"
    for trial, stored in ledger.db.rows(results):
        with suppress(*codec.UNREADABLE, OverflowError):
            row = codec.decode_row(stored)
            if row.head != ledger.db.value(record, trial, row.length - 1):
                yield trial, row.length, row.head
