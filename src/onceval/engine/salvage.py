"""Builds a new ledger from all that is whole in a damaged one, which is kept beside it.

A damaged trial becomes `invalid`. If records are gone and nothing says whose they were, the indexes are
left behind the new ledger, so that the next run treats it as a loss and buys nothing that may have run.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from onceval.core.errors import Damage, Mistake
from onceval.core.history import History
from onceval.core.notes import Loss, Note, Plan, Read, Seal, Stop
from onceval.core.records import TARGET, Intent, Terminal
from onceval.core.results import assess
from onceval.engine.work import index_of
from onceval.ledger import codec
from onceval.ledger.chains import audit_chains
from onceval.ledger.home import Home
from onceval.ledger.reader import Experiment, Ledger
from onceval.ledger.rescue import rescue
from onceval.ledger.writer import Batch, Writer


def salvage(home: Home) -> str:
    """Says what was done."""
    if not (lock := home.ledger_lock()).acquire():
        raise Mistake("A run is using this ledger. Stop it first, with `onceval stop`.")
    try:
        with tempfile.TemporaryDirectory(dir=home.ledger.parent) as folder:
            readable, fresh = Path(folder, "readable.db"), Path(folder, "new.db")
            whole = rescue(home.ledger, readable)
            with (
                closing(Ledger(readable)) as old,
                closing(Writer(fresh)) as writer,
                closing(Ledger(fresh)) as new,
            ):
                work = _Salvage(old, writer, new)
                work.run()
                known = whole and not work.blind
                held = {index.experiment for index in home.indexes() if known and old.holds(index.head)}
                indexes = [index_of(e, writer.head) for e in new.experiments.values() if e.id in held]
            kept = _swap(home.ledger, fresh)
        for index in indexes:
            home.write_index(index)
    finally:
        lock.release()
    rest = (
        "" if known else " Some records could not be traced to a trial, so whatever may have run is in doubt."
    )
    return f"Salvaged the ledger; {len(work.damaged):,} trials are invalid.{rest} The damaged file is {kept}."


class _Salvage:
    def __init__(self, old: Ledger, writer: Writer, new: Ledger) -> None:
        self._old, self._writer, self._new = old, writer, new
        self._ids: set[tuple[int, bytes]] | None = None
        audit = audit_chains(old)
        self.blind = audit.blind or bool(old.faults)
        self.damaged = {*audit.trials, *_rewritten(old)}
        for history in old.histories():
            if history.damage:
                self.damaged.add(history.number)
                self.blind |= history.length == 0 and not self._planned(history)

    def _planned(self, history: History) -> bool:
        """If its very first record fails, the fault may lie in the row that says which trial it is."""
        if self._ids is None:
            self._ids = set()
            for experiment in self._old.experiments.values():
                with suppress(Damage):
                    self._ids |= {
                        (trial.number, trial.id) for page in self._old.trials(experiment) for trial, _ in page
                    }
        return (history.number, history.id) in self._ids

    def run(self) -> None:
        old, batch = self._old, Batch()
        self._writer.db.over("INSERT INTO trials {}", old.db.run("SELECT * FROM trials"))
        notes = dict(old.notes())
        for seq, trial, n, stage, packed, body, hashed in old.db.rows("SELECT * FROM records ORDER BY seq"):
            if seq in notes or len(batch.records) > 2000 or len(batch.objects) > 100:
                self._writer.commit(batch)
                batch = Batch()
            if seq in notes:
                self._note(notes[seq])
            elif trial is not None and trial not in self.damaged:
                batch.copy(trial, n, stage, old.object(body) if packed else body, hashed)
        for number, trial in old.trial_ids(sorted(self.damaged)):
            # What it cost is no longer known, and an intent with no outcome says just that.
            batch.append(
                history := History(number, trial), Intent(TARGET, 1, time.time(), None, presumed=True)
            )
            batch.append(history, Terminal(TARGET, 1, "invalid", "damaged"))
        self._writer.commit(batch)
        for experiment in self._new.experiments.values():
            self._settle(experiment)

    def _note(self, note: Note) -> None:
        old, experiment = (
            self._old.experiments.get(note.experiment),
            self._new.experiments.get(note.experiment),
        )
        if isinstance(note, Plan) and old:
            with suppress(Damage):  # running the eval makes the plan again, and finds its trials
                self._writer.register(note, old.setting, self._old.pages(note.design))
        elif experiment or isinstance(note, Loss | Read):
            if (
                isinstance(note, Seal)
                and experiment
                and self._new.seal(experiment, note.counts) != note.digest
            ):
                note = Stop(note.experiment, note.at, "salvaged", "Its seal did not survive the damage.")
            batch = Batch()
            batch.note(note)
            self._writer.commit(batch)
        self._new.refresh()

    def _settle(self, experiment: Experiment) -> None:
        """Rebuilds the results. A sealed experiment's stand on the records that its seal covers."""
        before = experiment.seals[-1][0] if experiment.seal else None
        for page in self._new.trials(experiment):
            batch, stored = Batch(), self._new.stored([trial.number for trial, _ in page], before)
            for trial, _ in page:
                history = self._new.history(trial.number, trial.id, stored.get(trial.number, ()))
                if (
                    history.target.terminal
                    and (row := assess(history, trial.slot.case.checks)).result != "pending"
                ):
                    batch.settle(experiment.number, trial.slot, row)
            self._writer.commit(batch)


def _rewritten(ledger: Ledger) -> Iterator[int]:
    """Trials whose records hold together, but are not the ones that a result was made from."""
    for trial, stored in ledger.db.rows(
        "SELECT trial, row FROM results JOIN planned USING (experiment, position, arm)"
    ):
        with suppress(*codec.UNREADABLE):
            row = codec.decode_row(stored)
            if row.head != ledger.db.value(
                "SELECT hash FROM records WHERE trial = ? AND n = ?", trial, row.length - 1
            ):
                yield trial


def _swap(ledger: Path, fresh: Path) -> Path:
    kept = ledger.with_name(f"{ledger.name}.damaged-{time.time_ns() // 1_000_000}")
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.rename(f"{ledger}{suffix}", f"{kept}{suffix}")
    fresh.rename(ledger)
    return kept
