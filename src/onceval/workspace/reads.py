"""Notices the project files that a function reads: prompts, indexes, modules imported by name."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from onceval.workspace.imports import installed
from onceval.workspace.sources import Sources

OWN = ""  # in place of a digest: the function writes this file, so it is state and not a source

_watcher: ContextVar["Reads | None"] = ContextVar("watcher", default=None)


class Reads:
    def __init__(self, folder: Path, ignored: Collection[Path]) -> None:
        self.folder = folder
        self.sources = Sources({})
        self.own: set[str] = set()
        self.news: list[tuple[str, str]] = []  # name and digest, for the ledger
        self._ignored = ignored

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        token = _watcher.set(self)
        try:
            yield
        finally:
            _watcher.reset(token)

    def saw(self, opened: str, writes: bool) -> None:
        path = Path(os.path.abspath(opened))
        if path.parent.name == "__pycache__":
            if writes or path.name.count(".") != 2:
                return
            path = Path(source_from_cache(str(path)))
        if not path.is_relative_to(self.folder):
            path = path.resolve()
        if not path.is_relative_to(self.folder) or path in self._ignored or installed(path):
            return
        name = str(path.relative_to(self.folder))
        if name in self.own or name.startswith((".onceval/", ".git/")) or path.name.startswith(".env"):
            return
        if writes:
            self.own.add(name)
            self.sources.drop(name)
            self.news.append((name, OWN))
        elif name not in self.sources.digests and path.is_file():
            self.sources.add(name, path)
            self.news.append((name, self.sources.digests[name]))


@cache
def _listen() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", "os.remove") or (reads := _watcher.get()) is None:
        return
    path = arguments[event == "os.rename"]
    if not isinstance(path, int):
        token = _watcher.set(None)  # taking a digest opens the file too
        try:
            reads.saw(os.fsdecode(path), event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        finally:
            _watcher.reset(token)
