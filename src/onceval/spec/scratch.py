"""Temporary storage for planning, so that memory stays flat however many rows there are."""

from collections.abc import Iterator

import apsw

from onceval.core.errors import Mistake


class Scratch:
    def __init__(self) -> None:
        self._db = apsw.Connection("")  # a private file, made only when the cache is full
        self._run = self._db.cursor().execute
        self._run(
            """PRAGMA journal_mode = off; PRAGMA cache_size = -16384;
               CREATE TABLE seen (key PRIMARY KEY, count, first) WITHOUT ROWID;
               CREATE TABLE kept (shelf, rank, data); BEGIN"""
        ).fetchall()

    def count(self, key: str | bytes, where: str = "") -> tuple[int, str]:
        """How many times this key has now been seen, and where it first was."""
        try:
            self._run("INSERT INTO seen VALUES (?, 1, ?) ON CONFLICT DO NOTHING", (key, where))
            if self._db.changes():
                return 1, where
            sql = "UPDATE seen SET count = count + 1 WHERE key = ? RETURNING count, first"
            count, first = self._run(sql, (key,)).fetchall()[0]
        except (apsw.FullError, apsw.IOError) as error:
            raise _no_room(error) from error
        return int(str(count)), str(first)

    def keep(self, shelf: str, data: bytes, rank: bytes = b"") -> None:
        try:
            self._run("INSERT INTO kept VALUES (?, ?, ?)", (shelf, rank, data))
        except (apsw.FullError, apsw.IOError) as error:
            raise _no_room(error) from error

    def kept(self, shelf: str, limit: int | None = None) -> Iterator[bytes]:
        """In the order of keeping; with `limit`, only that many of the lowest rank."""
        lowest = "AND rowid IN (SELECT rowid FROM kept WHERE shelf = ?1 ORDER BY rank LIMIT ?2)"
        sql = f"SELECT data FROM kept WHERE shelf = ?1 {lowest if limit else ''} ORDER BY rowid"
        for (data,) in self._db.execute(sql, (shelf, limit) if limit else (shelf,)):
            yield data


def _no_room(error: Exception) -> Mistake:
    return Mistake(f"Cannot write a temporary file: {error}. Free some space, or set TMPDIR.")
