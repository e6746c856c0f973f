"""The files that a program under bubblewrap sees, as bubblewrap's arguments."""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from onceval.workspace.sandbox.job import HOME
from onceval.workspace.sandbox.room import own_folder
from onceval.workspace.sandbox.toolchain import Toolchain

USER, UID, HOST = "agent", "1000", "sandbox"

# A list of what programs need, since /etc also holds keys, and tokens in package managers' settings.
_ETC = """alternatives ld.so.* ld-musl-* nsswitch.conf resolv.conf host.conf gai.conf hosts protocols services
    os-release debian_version lsb-release mime.types magic shells terminfo fonts locale.alias python3* perl
    java* .java maven/m2.conf maven/logging php R texmf ssl/certs ssl/cert.pem ssl/openssl.cnf
    ca-certificates pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf crypto-policies"""


def make_etc(source: Path = Path("/etc")) -> Path:
    """A copy, since one mount is much quicker than thirty. It has only what everybody may read."""
    etc = Path(tempfile.mkdtemp(prefix="etc", dir=own_folder()))
    for path in (path for pattern in _ETC.split() for path in source.glob(pattern)):
        with suppress(OSError):
            _copy_public(path, path.stat(), etc / path.relative_to(source))
    (etc / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\n{USER}:x:{UID}:{UID}::{HOME}:/bin/sh\n")
    (etc / "group").write_text(f"root:x:0:\n{USER}:x:{UID}:\n")
    with (etc / "hosts").open("a") as hosts:
        hosts.write(f"\n127.0.0.1 localhost {HOST}\n")
    return etc


def _copy_public(source: Path, status: os.stat_result, target: Path) -> None:
    if not status.st_mode & stat.S_IROTH:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(status.st_mode):
        target.symlink_to(os.readlink(source))
    elif stat.S_ISREG(status.st_mode):
        shutil.copyfile(source, target)
    elif stat.S_ISDIR(status.st_mode):
        for path in source.iterdir():
            _copy_public(path, path.lstat(), target / path.name)


def cover(path: Path, place: str) -> list[str]:
    return ["--tmpfs", place] if path.is_dir() else ["--ro-bind", os.devnull, place]


def programs(tools: Toolchain, hidden: Collection[Path]) -> list[str]:
    """Shows the toolchain, less what is hidden, plus what is installed within that."""
    shown = {path for path in tools.paths if not any(_conceals(secret, path, tools) for secret in hidden)}
    states = dict.fromkeys(shown, True) | dict.fromkeys([*hidden, Path.home().resolve()], False)
    states.pop(Path("/"), None)

    def visible(path: Path) -> bool:
        return next((states[above] for above in path.parents if above in states), False)

    # /tmp is the room's, and an earlier job may have left links where these are about to be mounted.
    placed = [path for path in (*shown, *tools.links) if path.parts[1] == "tmp" and len(path.parts) > 3]
    tops = {Path(*path.parts[:3]) for path in placed if not visible(path)}
    arguments = [word for top in sorted(tops) for word in ("--tmpfs", str(top))]
    for path, show in sorted(states.items()):
        if show and not visible(path):
            arguments += ["--ro-bind-try", str(path), str(path)]
        elif not show and visible(path) and path.exists():
            arguments += cover(path, str(path))
    for link, target in sorted(tools.links.items()):
        if not visible(link) and link.parts[1] not in ("etc", "proc", "dev"):
            arguments += ["--symlink", target, str(link)]
    return arguments


def _conceals(secret: Path, path: Path, tools: Toolchain) -> bool:
    """A project's `bin` and `lib` are its own. Its .venv is not, nor are the tools in a home's dot folders."""
    if secret not in path.parents or path in tools.installed:
        return False
    top = path.relative_to(secret).parts[0]
    return not (secret == Path.home().resolve() and top.startswith("."))
