"""Reading the ledger. Every record and object is checked against its hash on the way out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from onceval.core.errors import Damage
from onceval.core.history import Breach, History
from onceval.core.identity import canonical, digest, trial_id
from onceval.core.notes import Head, Index, Loss, Note, Plan, Read, Seal, Selection, Setting, Start, Stop
from onceval.core.plan import Design, Slot, Trial, slots, unpack_draws
from onceval.core.results import Row
from onceval.ledger import codec
from onceval.ledger.sqlite import SALVAGE, Database

Stored = tuple[Any, ...]  # trial, n, stage, packed, body, hash


@dataclass
class Experiment:
    number: int
    plan: Plan
    setting: Setting
    latest: Start | Stop | Seal | None = None
    seals: list[tuple[int, Seal]] = field(default_factory=list)  # each with its seq

    @property
    def id(self) -> str:
        return self.plan.experiment

    @property
    def design(self) -> Design:
        return self.plan.design

    @property
    def labels(self) -> list[str]:
        return self.setting.labels or [arm.target[:8] for arm in self.design.arms]

    @property
    def seal(self) -> Seal | None:
        """Only a finished experiment has one."""
        return self.latest if isinstance(self.latest, Seal) else None


class Draw(NamedTuple):
    """What the ledger knows of one draw of a slot, short of its history."""

    draw: int
    number: int
    stage: int | None  # None while it has no record
    seq: int | None


class Ledger:
    def __init__(self, path: Path) -> None:
        self.db = Database(path)
        self.id: str = self.db.value("SELECT id FROM ledger")
        self.experiments: dict[str, Experiment] = {}
        self.losses: list[Loss] = []
        self.reads: list[Read] = []
        self.faults: list[str] = []
        self._seq = 0
        self.refresh()

    def of(self, name: str) -> list[Experiment]:
        """An eval's experiments, oldest first."""
        return [experiment for experiment in self.experiments.values() if experiment.design.name == name]

    def refresh(self) -> None:
        """Takes in the notes that were written since the last look."""
        for seq, note in self.notes(self._seq):
            self._seq = seq
            if isinstance(note, Loss):
                self.losses.append(note)
            elif isinstance(note, Read):
                self.reads.append(note)
            elif isinstance(note, Plan):
                unnamed = Setting(note.experiment, note.at, [], "", Selection())
                self.experiments[note.experiment] = Experiment(seq, note, unnamed)
            elif (experiment := self.experiments.get(note.experiment)) is None:
                self.faults.append(f"record {seq} belongs to a plan that is missing")
            elif isinstance(note, Setting):
                experiment.setting = note
            else:
                experiment.latest = note
                if isinstance(note, Seal):
                    experiment.seals.append((seq, note))

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """One state of the ledger, however a live run goes on."""
        with self.db.transaction("DEFERRED"):
            self.refresh()
            yield

    def notes(self, after: int = 0) -> Iterator[tuple[int, Note]]:
        sql = "SELECT seq, packed, body, hash FROM records WHERE trial IS NULL AND n = 0 AND seq > ? ORDER BY seq"
        for seq, packed, body, hashed in self.db.run(sql, after):
            try:
                body = self.object(body) if packed else body
                if digest(body) != hashed:
                    raise Damage("it does not match its hash")
                yield seq, codec.decode_note(body)
            except (Damage, *codec.UNREADABLE) as error:
                self.faults.append(f"record {seq}, a note, is unreadable: {error}")

    def object(self, name: bytes) -> bytes:
        try:
            data = codec.decompress(self.db.value("SELECT data FROM objects WHERE digest = ?", name))
        except codec.UNREADABLE:
            data = b""
        if digest(data) != name:
            raise Damage(f"object {bytes(name[:16]).hex()} is missing or altered")
        return data

    def pages(self, design: Design) -> Iterator[bytes]:
        for name in design.pages:
            try:
                yield self.object(name)
            except Damage as error:
                raise Damage(f"The plan of {design.name} is damaged: {error}. {SALVAGE}") from error

    def draws(self, page: Sequence[Slot]) -> list[list[Draw]]:
        """Each slot's draws, lowest first."""
        found: list[list[Draw]] = [[] for _ in page]
        sql = """SELECT column1, draw, number, max(stage), max(iif(stage = 2, seq, NULL)) FROM ({}) CROSS JOIN trials
                 ON key = column2 AND repeat = column3 LEFT JOIN records ON trial = number
                 GROUP BY column1, draw ORDER BY column1, draw"""
        for index, *draw in self.db.over(sql, [(i, slot.key, slot.repeat) for i, slot in enumerate(page)]):
            found[index].append(Draw(*draw))
        return found

    def trials(self, experiment: Experiment) -> Iterator[list[tuple[Trial, Row | None]]]:
        """The plan's trials a page at a time, each with its stored result if it is settled."""
        draws = unpack_draws(experiment.plan.draws)
        sql = """SELECT trial, row FROM planned LEFT JOIN results USING (experiment, position, arm)
                 WHERE experiment = ? AND position BETWEEN ? AND ? ORDER BY position, arm"""
        for page in slots(experiment.design, self.pages(experiment.design)):
            rows = self.db.run(sql, experiment.number, page[0].position, page[-1].position)
            if len(rows) != len(page):
                raise Damage(f"The ledger's list of planned trials is incomplete. {SALVAGE}")
            yield [
                (Trial(slot, next(draws), number), self._row(row) if row else None)
                for slot, (number, row) in zip(page, rows, strict=True)
            ]

    def results(self, experiment: Experiment) -> Iterator[tuple[int, int, Row]]:
        """Position, arm and result of each settled trial, without reading the plan."""
        sql = "SELECT position, arm, row FROM results WHERE experiment = ? ORDER BY position, arm"
        for position, arm, row in self.db.rows(sql, experiment.number):
            yield position, arm, self._row(row)

    def history_at(self, experiment: Experiment, position: int, arm: int) -> History:
        sql = """SELECT number, key, repeat, draw FROM planned JOIN trials ON number = trial
                 WHERE experiment = ? AND position = ? AND arm = ?"""
        for number, *trial in self.db.run(sql, experiment.number, position, arm):
            return self.history(number, trial_id(*trial))
        return History(0, b"")

    def settled(self, experiment: Experiment) -> int:
        return int(self.db.value("SELECT count(*) FROM results WHERE experiment = ?", experiment.number))

    @staticmethod
    def _row(stored: bytes) -> Row:
        try:
            return codec.decode_row(stored)
        except codec.UNREADABLE:
            return Row("invalid", "damaged")

    def every_draw(self, page: Sequence[Slot]) -> Iterator[tuple[Trial, History]]:
        """The histories of these slots, of whatever draw and experiment."""
        trials = [
            Trial(slot, draw.draw, draw.number)
            for slot, draws in zip(page, self.draws(page), strict=True)
            for draw in draws
            if draw.stage is not None
        ]
        stored = self.stored([trial.number for trial in trials])
        for trial in trials:
            yield trial, self.history(trial.number, trial.id, stored[trial.number])

    def stored(self, numbers: Sequence[int], before: int | None = None) -> dict[int, list[Stored]]:
        """The records of many trials, for `history`. Large bodies stay on disk until then."""
        sql = f"""SELECT trial, n, stage, packed, body, hash FROM records
                  WHERE trial IN ({{}}) AND seq < {before or 2**62:d} ORDER BY trial, n"""
        rows = self.db.over(sql, [(number,) for number in numbers])
        return {number: list(records) for number, records in groupby(rows, itemgetter(0))}

    def replay(self, history: History, stored: Sequence[Stored]) -> None:
        """Folds records into the history one by one. The first bad one marks it damaged, and ends it."""
        for _, n, stage, packed, body, hashed in stored:
            try:
                if n != history.length:
                    raise Breach("it is missing")
                body = self.object(body) if packed else body
                if digest(history.head + body) != hashed:
                    raise Breach("it does not match its hash")
                record = codec.decode_record(body)
                if stage != codec.stage(record):
                    raise Breach("it is filed under the wrong stage")
                history.add(record, body)
            except (Breach, Damage, *codec.UNREADABLE) as error:
                history.damage = f"record {history.length + 1} of its history: {error}"
                return

    def history(self, number: int, trial: bytes, stored: Sequence[Stored] | None = None) -> History:
        history = History(number, trial)
        self.replay(history, self.stored([number]).get(number, ()) if stored is None else stored)
        return history

    def histories(self, outside: Experiment | None = None) -> Iterator[History]:
        """Of every trial that has a record, whatever plans it is in."""
        sql = """SELECT DISTINCT trial FROM records WHERE trial IS NOT NULL
                 AND trial NOT IN (SELECT trial FROM planned WHERE experiment = ?) ORDER BY trial"""
        numbers = (number for (number,) in self.db.rows(sql, outside.number if outside else 0))
        while page := list(islice(numbers, 512)):
            ids, stored = dict(self.trial_ids(page)), self.stored(page)
            for number in page:
                yield self.history(number, ids.get(number, b""), stored.get(number, ()))

    def trial_ids(self, numbers: Sequence[int]) -> list[tuple[int, bytes]]:
        rows = self.db.over("SELECT * FROM trials WHERE number IN ({})", [(number,) for number in numbers])
        return [(number, trial_id(*trial)) for number, *trial in rows]

    def planned_ids(self, experiment: Experiment) -> Iterator[bytes | None]:
        """What the derived tables say that the plan's trials are."""
        sql = """SELECT key, repeat, draw FROM planned LEFT JOIN trials ON number = trial
                 WHERE experiment = ? ORDER BY position, arm"""
        return (trial[0] and trial_id(*trial) for trial in self.db.rows(sql, experiment.number))

    def object_names(self) -> Iterator[bytes]:
        return (name for (name,) in self.db.rows("SELECT digest FROM objects"))

    def seal(self, experiment: Experiment, counts: dict[str, int], before: int = 2**62) -> str:
        """A digest of the plan, the counts, and every record of the plan's trials up to a seq."""
        sql = """SELECT (SELECT hash FROM records WHERE trial = planned.trial AND seq < ? ORDER BY n DESC LIMIT 1)
                 FROM planned WHERE experiment = ? ORDER BY position, arm"""
        seal = sha256(canonical([experiment.id, counts]))
        for (head,) in self.db.rows(sql, before, experiment.number):
            seal.update(head or bytes(16))
        return seal.hexdigest()

    def head(self) -> Head:
        number, hashed = self.db.run("SELECT number, hash FROM commits ORDER BY number DESC LIMIT 1")[0]
        return Head(self.id, number, hashed.hex())

    def holds(self, head: Head) -> bool:
        sql = "SELECT hash FROM commits WHERE number = ?"
        return head.ledger == self.id and self.db.value(sql, head.commit) == bytes.fromhex(head.hash)

    def lacks(self, indexes: Iterable[Index]) -> list[Index]:
        """The indexes that are ahead of the ledger, and have no recovery observation yet."""
        observed = [loss.index for loss in self.losses]
        return [index for index in indexes if not self.holds(index.head) and index not in observed]

    def require_readable(self) -> None:
        if not self.complete():
            raise Damage(f"Records are missing from the ledger {self.db.path}, or unreadable. {SALVAGE}")

    def complete(self) -> bool:
        """The quick check: no commit or record was dropped, and none moved to another trial."""
        sql = """SELECT (SELECT json_array(count(*), total(trial)) FROM records)
                      = json_array(coalesce(sum(last - first + 1), 0), total(total))
                    AND count(*) = coalesce(max(number), 0) FROM commits"""
        return not self.faults and bool(self.db.value(sql))

    def time_of(self, seq: int) -> float:
        return float(self.db.value("SELECT min(at) FROM commits WHERE last >= ?", seq) or 0)

    def close(self) -> None:
        self.db.close()
