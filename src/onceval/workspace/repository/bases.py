"""Builds each base once, and keeps it in a cache.

A base's folder has the `tree` and `home` that workspaces copy, a `store` that has every file as a git object
and that no job ever sees, and the `workdir`. A seal over them all lies beside it.
"""

import asyncio
import fcntl
import hashlib
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from onceval.core.dispatch import Raw
from onceval.workspace.repository import files
from onceval.workspace.repository.git import BRANCH, DATE, Entry, Git, fields
from onceval.workspace.repository.origins import ImageFolder, Origin
from onceval.workspace.repository.workspace import Workspace
from onceval.workspace.sandbox import Job, Room, Sandbox, scratch
from onceval.workspace.sandbox.disk import copy, folder_digest, in_thread, remove
from onceval.workspace.sources import file_digest

_LAYOUT = 2  # raise it when a base's folder changes, so that old ones are not used


class SetupFailed(Exception):
    def __init__(self, raw: Raw) -> None:
        said = (raw.meta.get("stderr") or raw.body[-2000:].decode(errors="replace")).strip().splitlines()
        super().__init__(
            "\n".join([f"`setup` failed: {raw.error or f'exit status {raw.status}'}", *said[-15:]])
        )
        self.raw = raw


class Base:
    def __init__(self, folder: Path, rooms: Path) -> None:
        self._room = Room(folder, (folder / "workdir").read_text())
        self._rooms = rooms
        self._commit = (folder / "store" / BRANCH).read_text().strip()
        self.workdir = self._room.workdir  # an image's; empty for the usual one

    @property
    def files(self) -> Collection[str]:
        return _entries(self._room.folder / "store", self._commit).keys()

    @asynccontextmanager
    async def workspace(self) -> AsyncIterator[Workspace]:
        async with scratch(self._rooms) as room:
            entries = await in_thread(_entries, self._room.folder / "store", self._commit)
            yield await in_thread(Workspace, room.folder, self._room, entries)


@lru_cache(16)  # a run may have thousands of bases
def _entries(store: Path, commit: str) -> dict[str, Entry]:
    return Git.ours(store).entries(commit)


class Bases:
    def __init__(self, cache: Path) -> None:
        self._cache = cache.resolve()
        self._rooms = self._cache / "rooms"  # beside the bases, so that blocks can be shared and drafts moved
        self._ready: dict[str, Base] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(
        self,
        origin: Origin,
        hide: Iterable[str] = (),
        setup: Job | None = None,
        sandbox: Sandbox | None = None,
    ) -> Base:
        """`hide` names files and folders to leave out. A `setup` or an ImageFolder needs the `sandbox`.

        Raises SetupFailed, Mistake for an image that cannot be had, and OSError for the disk's faults.
        """
        hidden = {files.checked(path) for path in hide}
        recipe: list[object] = [_LAYOUT, sorted(hidden)]
        if isinstance(origin, ImageFolder):
            assert sandbox
            recipe += [await sandbox.identify(origin.image), origin.workdir]
            setup = setup and replace(setup, image=setup.image or origin.image)
        else:
            recipe += [origin.identity]
        if setup:
            assert sandbox
            given = [sandbox.options.identity[name] for name in ("network", "env", "mounts")]
            recipe += [await sandbox.identify(setup.image), given, await in_thread(_described, setup)]
        key = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]
        async with self._turns[key]:
            if key not in self._ready:
                folder = self._cache / "bases" / key
                async with _locked(folder.with_suffix(".lock")):
                    if not await in_thread(_intact, folder):
                        await self._build(folder, origin, hidden, setup, sandbox)
                self._ready[key] = await in_thread(Base, folder, self._rooms)
        return self._ready[key]

    async def _build(
        self, folder: Path, origin: Origin, hidden: set[str], setup: Job | None, sandbox: Sandbox | None
    ) -> None:
        async with scratch(self._rooms) as draft:
            tracked: set[str] = set()
            if isinstance(origin, ImageFolder):
                assert sandbox
                draft.workdir = await sandbox.export(origin.image, origin.workdir, draft.tree)
            else:
                await in_thread(files.lay, draft.tree, origin.contents())
                tracked = set(await in_thread(files.scan, draft.tree))
            await in_thread(_make_repository, draft.tree, hidden, tracked)
            if setup and sandbox:
                unseen = [*setup.hidden, self._cache, *origin.private]
                raw = await sandbox.run(replace(setup, workspace=draft, hidden=unseen))
                if raw.error or raw.status:
                    raise SetupFailed(raw)
                await in_thread(_make_repository, draft.tree, hidden, tracked)
            await in_thread(_publish, draft, folder)


def _described(setup: Job) -> list[object]:
    def digest(path: Path) -> str:
        return folder_digest(path) if path.is_dir() else file_digest(path)

    mounts = [(mount.target, digest(mount.source)) for mount in setup.mounts if not mount.writable]
    return [list(setup.argv), setup.stdin.hex(), sorted(setup.env.items()), setup.workdir, mounts]


def _make_repository(tree: Path, hidden: set[str], tracked: set[str]) -> None:
    """Gives the tree a new .git with one commit. New files that .gitignore names stay out of it."""
    files.delete(tree, [".git", *hidden])
    found = files.scan(tree)
    git = Git.create(tree / ".git", tree=tree)
    (tree / ".git/info/exclude").write_text("".join(f"{name}/\n" for name in sorted(files.LITTER)))
    ignored = set(fields(git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")))
    ignored = {name.rstrip("/") for name in ignored}
    names = sorted(name for name in found if name in tracked or not files.under(name, ignored))
    git.commit(files.contents(tree, names))
    remove(tree / ".git/logs")
    files.set_times(tree, DATE)
    git("read-tree", BRANCH)
    git("update-index", "-q", "--refresh")
    files.set_times(tree / ".git", DATE + 2)  # git trusts an index only if it is newer than the files


def _publish(draft: Room, folder: Path) -> None:
    copy(draft.tree / ".git", store := draft.folder / "store")
    git = Git.ours(store)
    ignored = files.scan(draft.tree).keys() - git.entries(BRANCH).keys()
    if rest := sorted(name for name in ignored if not files.is_litter(name)):
        git.commit(files.contents(draft.tree, rest), git.text("rev-parse", BRANCH))
    remove(draft.tmp)
    files.set_times(draft.home, DATE)
    (draft.folder / "workdir").write_text(draft.workdir)
    seal = folder_digest(draft.folder)
    remove(folder)
    folder.with_suffix(".seal").write_text(seal)
    draft.folder.rename(folder)


def _intact(folder: Path) -> bool:
    """Checked once a run. That is cheaper than syncing every file, and finds later damage too."""
    with suppress(OSError, ValueError):
        return folder.with_suffix(".seal").read_text() == folder_digest(folder)
    return False


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Against other processes. It is polled, since a thread that waits for it could not be cancelled."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.05)
        yield
