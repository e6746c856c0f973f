"""Copies every row that can still be read out of a database file whose pages may be broken."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from onceval.core.errors import Damage
from onceval.ledger.sqlite import Database

LOOK_AHEAD = 2000  # rows; past a broken page, each is tried on its own


def rescue(damaged: Path, copy: Path) -> bool:
    """True if no row was left behind."""
    with closing(Database(copy, write=True)) as into, into.transaction():
        try:
            source = Database(damaged)
            identity = source.run("SELECT id FROM ledger LIMIT 1")
        except Damage:
            return False
        with closing(source):
            into.run("DROP TRIGGER no_delete_of_ledger; DELETE FROM ledger")
            into.over("INSERT INTO ledger {}", identity or [("",)])
            whole = [_copy(source, into, table) for table in ("trials", "records", "commits", "objects")]
            for derived in ("planned", "results"):
                with suppress(Damage):
                    for row in source.rows(f"SELECT * FROM {derived}"):
                        _insert(into, derived, row)
        return all(whole)


def _copy(source: Database, into: Database, table: str) -> bool:
    after, whole, misses = 0, True, 0
    while misses < LOOK_AHEAD:
        try:
            for rowid, *row in source.rows(f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY 1", after):
                whole &= _insert(into, table, row)
                after, misses = rowid, 0
        except Damage:
            after, whole, misses = after + 1, False, misses + 1
        else:
            break
    return whole


def _insert(into: Database, table: str, row: Any) -> bool:
    try:
        into.over(f"INSERT INTO {table} {{}}", [row])
    except Damage:  # it breaks a constraint
        return False
    return True
