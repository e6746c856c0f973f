"""Appending to the ledger. A batch is one transaction, on disk when `commit` returns."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onceval.core.history import History
from onceval.core.identity import digest
from onceval.core.notes import Head, Note, Plan, Setting
from onceval.core.plan import Slot, slots, unpack_draws
from onceval.core.records import Record
from onceval.core.results import Row
from onceval.ledger import codec
from onceval.ledger.sqlite import Database


class Batch:
    def __init__(self) -> None:
        self.records: list[tuple[Any, ...]] = []  # trial, n, stage, packed, body, hash
        self.objects: dict[bytes, bytes] = {}
        self.results: dict[tuple[int, int, int], bytes | None] = {}

    def __bool__(self) -> bool:
        return bool(self.records or self.results)

    def append(self, history: History, record: Record) -> None:
        body = codec.encode(record)
        history.add(record, history.link(body))
        self.copy(history.number, history.length - 1, codec.stage(record), body, history.head)

    def note(self, note: Note) -> None:
        body = codec.encode_note(note)
        self.copy(None, 0, 0, body, digest(body))

    def copy(self, trial: int | None, n: int, stage: int, body: bytes, hashed: bytes) -> None:
        """Adds a record that is already encoded and hashed."""
        if packed := len(body) > codec.INLINE:
            name = digest(body)
            self.objects[name], body = body, name
        self.records.append((trial, n, stage, packed, body, hashed))

    def settle(self, experiment: int, slot: Slot, row: Row | None) -> None:
        """Stores a trial's result, or with None withdraws it."""
        self.results[experiment, slot.arm, slot.position] = codec.encode(row) if row else None


class Writer:
    def __init__(self, path: Path) -> None:
        self.db = Database(path, write=True)
        self.head = Head(self.db.value("SELECT id FROM ledger"), 0, "")
        self._id = 0

    def commit(self, batch: Batch) -> None:
        with self.db.transaction():
            head = self._write(batch)
        self._advance(head)

    def register(self, plan: Plan, setting: Setting, pages: Iterable[bytes]) -> None:
        """Stores a plan with its pages and its trials, all or nothing."""
        batch = Batch()
        batch.note(plan)
        batch.note(setting)
        draws = unpack_draws(plan.draws)
        with self.db.transaction():
            head = self._write(batch)
            number = self.db.value("SELECT first FROM commits WHERE number = ?", head.commit)
            for page in slots(plan.design, map(self._keep, pages)):
                trials = [(slot.key, slot.repeat, next(draws)) for slot in page]
                self.db.over("INSERT INTO trials (key, repeat, draw) {} ON CONFLICT DO NOTHING", trials)
                self.db.over(
                    """INSERT INTO planned SELECT column1, column2, column3, number FROM ({}) CROSS JOIN trials
                       ON key = column4 AND repeat = column5 AND draw = column6""",
                    [(number, s.arm, s.position, *trial) for s, trial in zip(page, trials, strict=True)],
                )
        self._advance(head)

    def _keep(self, data: bytes, name: bytes = b"") -> bytes:
        sql = "INSERT INTO objects VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.db.run(sql, name or digest(data), codec.compress(data))
        return data

    def _write(self, batch: Batch) -> Head:
        for name, data in batch.objects.items():
            self._keep(data, name)
        self._settle(batch.results)
        return self._chain(batch.records) if batch.records else self.head

    def _settle(self, results: dict[tuple[int, int, int], bytes | None]) -> None:
        self.db.over("REPLACE INTO results {}", [(*place, row) for place, row in results.items() if row])
        self.db.over(
            "DELETE FROM results WHERE (experiment, arm, position) IN ({})",
            [place for place, row in results.items() if not row],
        )

    def _chain(self, records: Sequence[tuple[Any, ...]]) -> Head:
        tip = self.db.run("SELECT number, last FROM commits ORDER BY number DESC LIMIT 1")
        number, first = (tip[0][0] + 1, tip[0][1] + 1) if tip else (1, 1)
        self.db.over("INSERT INTO records {}", [(seq, *record) for seq, record in enumerate(records, first)])
        trials = [record[0] for record in records]
        last, total = first + len(records) - 1, sum(filter(None, trials))
        fields = (number, self._id or number, time.time(), first, last, total, codec.encode(trials))
        previous = bytes.fromhex(self.head.hash) or self.head.ledger.encode()
        hashed = codec.commit_hash(previous, fields, (record[5] for record in records))
        self.db.run("INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *fields, hashed)
        return Head(self.head.ledger, number, hashed.hex())

    def _advance(self, head: Head) -> None:
        self.head, self._id = head, self._id or head.commit

    def close(self) -> None:
        self.db.close()
