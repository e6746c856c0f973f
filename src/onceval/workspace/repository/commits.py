"""Finds a case's commit, in a local repository or in the mirror of a remote one."""

import fcntl
import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from onceval.workspace.repository import lint
from onceval.workspace.repository.git import LINK, SUBMODULE, Git, GitError
from onceval.workspace.repository.origins import Commit
from onceval.workspace.sandbox.disk import remove

_URL = re.compile(r"(https?|ssh|git|file)://.+|\w[\w.-]*@\w[\w.-]*:.+")
_sound: set[str] = set()  # trees that passed the lint


def is_url(repo: str) -> bool:
    return bool(_URL.fullmatch(repo))


def resolve(repo: str | Path, commit: str, cache: Path | None = None, folder: Path = Path()) -> Commit:
    """A relative `repo` is taken from `folder`, and a URL needs `cache`. Raises ValueError."""
    if not shutil.which("git"):
        raise ValueError("git was not found. Install it")
    if not re.fullmatch(r"[^\s\0:+*-][^\s\0:*]*", commit):
        raise ValueError(f"{commit!r} is not a commit; give its id, or a tag or branch")
    shown = _without_password(str(repo))
    try:
        if not is_url(str(repo)):
            found = _find((folder / os.path.expanduser(repo)).resolve(), commit)
        elif cache:
            found = _mirrored(str(repo), commit, cache.resolve() / "mirrors")
        else:
            raise ValueError(f"{shown} must be cloned first; give the clone's path")
        if found and found.tree not in _sound:
            _lint(found)
            _sound.add(found.tree)
    except OSError as error:
        raise ValueError(f"the repository {shown} cannot be read: {_without_password(str(error))}") from None
    if not found:
        raise ValueError(f"the repository {shown} has no commit {commit!r}. Correct it, or fetch it")
    return found


def _find(path: Path, commit: str) -> Commit | None:
    if not path.is_dir():
        raise GitError("there is no such folder. Paths are relative to the eval file")
    git = Git.users(path)
    try:
        found = git.text("rev-parse", "--git-common-dir", f"{commit}^{{commit}}", f"{commit}^{{tree}}", "--")
    except GitError:
        git("rev-parse", "--git-dir")  # raises if the fault is the repository's
        return None
    if len(lines := found.splitlines()) != 4:  # a range gives more
        return None
    # A linked work tree keeps its history elsewhere.
    history = (path / lines[0]).resolve()
    places = [path, history.parent if history.name == ".git" else history]
    return Commit(path, lines[1], lines[2], tuple(dict.fromkeys(places)))


def _mirrored(url: str, commit: str, mirrors: Path) -> Commit | None:
    """Asks the server only for what the mirror lacks, so a branch stays where it was first seen."""
    plain = _without_password(url)
    mirror = mirrors / hashlib.sha256(plain.encode()).hexdigest()[:32]
    mirrors.mkdir(parents=True, exist_ok=True)
    with mirror.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not mirror.exists():
            remove(draft := mirror.with_suffix(".new"))
            # A password is put in only for this command, so that the mirror's settings never hold it.
            alias = ["-c", f"url.{url}.insteadOf={plain}"] * (plain != url)
            Git.users(mirrors)(*alias, "clone", "--bare", "--quiet", plain, draft.name)
            draft.rename(mirror)
        if found := _find(mirror, commit):
            return found
        git, fetch = Git.users(mirror), ["fetch", "--quiet", "--no-write-fetch-head", "--no-auto-gc", url]
        git(*fetch, "+refs/heads/*:refs/remotes/origin/*")
        if not _find(mirror, commit):
            with suppress(GitError):  # a new branch, or a commit that only a pull request has
                git(*fetch, f"{commit}:refs/{commit}")
        return _find(mirror, commit)


def _lint(commit: Commit) -> None:
    git = Git.users(commit.repository)
    entries = git.entries(commit.tree)
    links = git.contents({name: entry for name, entry in entries.items() if entry.mode == LINK})
    submodules = [name for name, entry in entries.items() if entry.mode == SUBMODULE]
    lint.check(entries, {name: os.fsdecode(content.data) for name, content in links}, submodules)


def _without_password(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)
