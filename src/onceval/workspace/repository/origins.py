"""Where a base's files come from."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from onceval.core.errors import Halt
from onceval.workspace.repository import files, lint
from onceval.workspace.repository.git import LINK, Content, Git
from onceval.workspace.sandbox import Image


@dataclass(frozen=True)
class Commit:
    repository: Path
    commit: str
    tree: str
    private: tuple[Path, ...]

    @property
    def identity(self) -> str:
        return self.tree

    def contents(self) -> Iterator[tuple[str, Content]]:
        git = Git.users(self.repository)
        return git.contents(git.entries(self.tree))


@dataclass(frozen=True)
class Folder:
    path: Path | None
    identity: str

    @classmethod
    def at(cls, path: Path) -> Self:
        """Raises ValueError."""
        links = {}
        digest = hashlib.sha256()
        try:
            names = files.listing(path := path.resolve())
            for name, content in files.contents(path, names):
                digest.update(_summary(name, content))
                if content.mode == LINK:
                    links[name] = os.fsdecode(content.data)
        except OSError as error:
            raise ValueError(f"the folder {path} cannot be read: {error.strerror}") from None
        lint.check(names, links)
        return cls(path, digest.hexdigest())

    @property
    def private(self) -> tuple[Path, ...]:
        return (self.path,) if self.path else ()

    def contents(self) -> Iterator[tuple[str, Content]]:
        digest = hashlib.sha256()
        for name, content in files.contents(self.path, files.listing(self.path)) if self.path else ():
            digest.update(_summary(name, content))
            yield name, content
        if digest.hexdigest() != self.identity:
            raise Halt("source_changed", f"{self.path} changed during the run. Run again to plan with it")


@dataclass(frozen=True)
class ImageFolder:
    image: Image
    workdir: str = ""  # by default the image's own
    private: tuple[Path, ...] = ()

    @property
    def identity(self) -> str:
        return f"{self.image.identity} {self.workdir}"


Origin = Commit | Folder | ImageFolder
EMPTY = Folder(None, hashlib.sha256().hexdigest())


def _summary(name: str, content: Content) -> bytes:
    return os.fsencode(f"{content.mode} {name}\0") + hashlib.sha256(content.data).digest()
