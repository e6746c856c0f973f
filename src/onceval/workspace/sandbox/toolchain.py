"""Finds what the programs on a PATH need in order to run, and no more of the user's files."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store", "gnu/store", "sys/devices/system/cpu")
# Parts of a prefix, never all of it: ~/.cargo has the registry's token beside its `bin`.
_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "share", "Cellar", "opt", "pyvenv.cfg")
_CONDA = ("conda-meta", "ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu")
_MANAGER = ("shims", "bin", "libexec", "plugins", "versions", "version", "installs", "pyenv.d", "rbenv.d")
_LOCAL = Path("/usr/local/bin")  # unlike the system's own, its scripts may lead anywhere
_NEVER = ("/etc", "/run", "/var/run", "/var/lib", "/tmp", "/var/tmp", "/proc", "/dev", "/home", "/opt")


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those that choose among the programs, and lead them to what they keep in the user's real home."""
    folders = [folder for folder in environ.get("PATH", os.defpath).split(":") if folder.startswith("/")]
    found = {name: environ[name] for name in ("PYENV_VERSION", "RBENV_VERSION") if name in environ}
    if os.path.isdir(rustup := environ.get("RUSTUP_HOME") or Path.home() / ".rustup"):
        found["RUSTUP_HOME"] = str(rustup)
    if str(Path.home() / ".local/bin") in folders and any(Path.home().glob(".local/lib/python*")):
        found["PYTHONUSERBASE"] = str(Path.home() / ".local")
    return {"PATH": ":".join(dict.fromkeys(folders)), **found}


class Toolchain:
    """`paths` are real, and `links` are the symbolic links on the ways to them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.variables = variables(environ)
        self.paths: set[Path] = set()
        self.installed: set[Path] = set()  # of `paths`, those that surely are no project's own files
        self.links: dict[Path, str] = {}
        self._home = Path.home().resolve()
        self._never = {above for path in (self._home, *map(Path, _NEVER)) for above in (path, *path.parents)}
        self._seen: set[tuple[Path, bool]] = set()
        self._add(Path("/"), _SYSTEM, True)
        self._system = tuple(f"{path}/" for path in self.paths)
        if rustup := self.variables.get("RUSTUP_HOME"):
            self._add(Path(rustup), ("toolchains", "settings.toml"), True)
        for folder in filter(None, self.variables["PATH"].split(":")):
            with suppress(OSError):
                self._folder(real := self._follow(Path(folder)))
                for program in real.iterdir() if real not in self._never else ():
                    if program.is_symlink() or real == _LOCAL or not self._in_system(program):
                        with suppress(OSError):
                            self._program(program)

    def _in_system(self, path: Path) -> bool:
        return str(path).startswith(self._system)

    def _follow(self, path: Path, depth: int = 0) -> Path:
        real = Path("/")
        for part in path.parts[1:]:
            real = real.parent if part == ".." else real / part
            if depth < 20 and os.path.islink(real):
                self.links[real] = os.readlink(real)
                real = self._follow(real.parent / self.links[real], depth + 1)
        return real

    def _add(self, parent: Path, names: Iterable[str], installed: bool) -> None:
        for name in names:
            if os.path.exists(parent / name) and (real := self._follow(parent / name)) not in self._never:
                self.paths.add(real)
                if installed:
                    self.installed.add(real)

    def _folder(self, folder: Path, installed: bool = False) -> None:
        """A folder of programs, and what goes with it."""
        if (folder, installed) in self._seen or not folder.is_dir():
            return
        self._seen.add((folder, installed))
        prefix = folder.parent
        if "node_modules" in folder.parts:
            self._add(Path(*folder.parts[: folder.parts.index("node_modules")]), ["node_modules"], True)
        elif folder.name == "shims":
            self._add(prefix, _MANAGER, True)
        elif folder.name not in ("bin", "sbin") or prefix == self._home:
            self._add(prefix, [folder.name], installed)
        elif prefix == self._home / ".local":  # its `share` holds keyrings and histories
            self._add(prefix, ("bin", "lib"), True)
        elif (prefix / "pyvenv.cfg").exists():
            self._add(prefix, _PREFIX, True)
            for line in (prefix / "pyvenv.cfg").read_text(errors="replace").splitlines():
                key, _, value = map(str.strip, line.partition("="))
                if key == "home":
                    self._folder(self._follow(Path(value)), True)
            self._program(folder / "python")
        elif (prefix / "conda-meta").exists():
            self._add(prefix, _PREFIX + _CONDA, True)
        else:
            self._add(prefix, (folder.name, *_PREFIX), installed)

    def _program(self, path: Path, script: bool = True) -> None:
        """A program may be a link into another installation, or a script for one's interpreter."""
        if not (path.is_file() and os.access(path, os.X_OK)):
            return
        real = self._follow(path)
        for place in self._follow(path.parent) / path.name, real:
            if self._in_system(place):
                continue
            if place.parent.name == "bin" or "node_modules" in place.parts:
                self._folder(place.parent)
            elif place == real:
                self._add(real.parent, [real.name], False)
        if script and (real.parent == _LOCAL or not self._in_system(real)):
            with real.open("rb") as file:
                first = file.readline(512).split()
            if first and first[0].startswith(b"#!/"):
                self._program(Path(os.fsdecode(first[0][2:])), script=False)
