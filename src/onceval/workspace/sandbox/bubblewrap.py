"""The sandbox on Linux: new namespaces around the user's own programs."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO

from onceval.core.dispatch import Raw
from onceval.core.errors import Mistake
from onceval.workspace.sandbox import listener, view
from onceval.workspace.sandbox.common import Common, covered, private
from onceval.workspace.sandbox.disk import in_thread
from onceval.workspace.sandbox.image import Image
from onceval.workspace.sandbox.job import HOME, Job
from onceval.workspace.sandbox.options import SandboxOptions, size
from onceval.workspace.sandbox.program import GATE, NotStarted
from onceval.workspace.sandbox.room import Room
from onceval.workspace.sandbox.toolchain import Toolchain
from onceval.workspace.sandbox.watch import watching

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", view.UID, "--gid", view.UID, "--hostname", view.HOST),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"),
)
_OTHERWISE = "Or set the sandbox's `kind` to podman or docker with an image, or to none to run unprotected"


class Bubblewrap(Common):
    kind = "bubblewrap"
    advice = (
        "It needs unprivileged user namespaces: on Ubuntu 24.04 and later give bwrap an AppArmor profile, "
        f"and in a container allow them with --privileged. {_OTHERWISE}"
    )

    def __init__(self, options: SandboxOptions, folder: Path, path: str = "") -> None:
        super().__init__(options, folder)
        self._path = path
        self._bwrap = ""
        self._surveying = asyncio.Lock()
        self._survey: tuple[Toolchain, Path] | None = None
        self._views: dict[frozenset[Path], list[str]] = {}

    async def identify(self, image: Image | None) -> str:
        kind = await super().identify(image)
        self._bwrap = self._bwrap or shutil.which("bwrap") or ""
        if not self._bwrap:
            raise Mistake(f"bubblewrap was not found. Install it (apt install bubblewrap). {_OTHERWISE}")
        return kind

    async def execute(self, job: Job, room: Room) -> Raw:
        async with self._surveying:
            if not self._survey or not self._survey[1].exists():  # old temporary files get cleared away
                environ = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:{self._path}"}
                self._survey = await in_thread(lambda: (Toolchain(environ), view.make_etc()))
        tools, etc = self._survey
        env = self.environment(job, USER=view.USER, LOGNAME=view.USER, **tools.variables)
        program = self.program(job)
        # The sandbox can read bwrap's command line and environment, so neither holds anything.
        with _memory_file() as arguments, _memory_file() as info:
            words = ["--info-fd", str(info.fileno()), *self._arguments(job, room, tools, etc)]
            arguments.write(os.fsencode("\0".join([*words, ""])))
            arguments.seek(0)
            argv = [self._bwrap, "--args", str(arguments.fileno()), *GATE]
            async with program.waiting(argv, Path("/"), {}, [arguments.fileno(), info.fileno()]):
                init = _first_process(info)
                async with watching(init, size(self.options.memory), self.options.processes, program.stop):
                    socket = None
                    if job.serve and self.options.network:
                        socket = listener.on_host()
                    elif job.serve:
                        socket = await in_thread(listener.beside, init, room.folder)
                    await program.run(env, socket, self._prelude())
        return program.raw()

    def _arguments(self, job: Job, room: Room, tools: Toolchain, etc: Path) -> list[str]:
        hidden = frozenset(filter(os.path.exists, private(job, room)))
        if hidden not in self._views:
            self._views[hidden] = view.programs(tools, hidden)
        arguments = [*_ISOLATION, *["--share-net"] * self.options.network, "--ro-bind", str(etc), "/etc"]
        for place in "/tmp", "/var/tmp", "/dev/shm":
            arguments += ["--bind", str(room.tmp), place]
        arguments += self._views[hidden]
        arguments += ["--bind", str(room.home), HOME, "--bind", str(room.tree), job.inside(room)]
        for mount in self.shown(job):
            arguments += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
            for path, place in covered(mount, hidden):
                arguments += view.cover(path, place)
        # Files in memory would escape the memory limit.
        for place in "/", "/dev", *_uncovered_tmpfs(arguments):
            arguments += ["--remount-ro", place]
        return [*arguments, "--chdir", job.inside(room)]

    def _prelude(self) -> str:
        """If the machine runs out of memory, the kernel is to choose the job and not the engine."""
        steps = "echo 1000 >/proc/self/oom_score_adj; ulimit -c 0;"
        # A backstop between two looks. Older kernels would count all of the user's processes against it.
        if [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]:
            most = 2 * self.options.processes + 2
            steps += f" ulimit -u {most} || ulimit -p {most};"
        return f"{{ {steps} }} 2>/dev/null; "


def _uncovered_tmpfs(arguments: list[str]) -> list[str]:
    """Those that no later mount lies over."""
    places: list[str] = []
    for flag, first, second in zip(arguments, arguments[1:], [*arguments[2:], ""], strict=False):
        if flag in ("--bind", "--ro-bind"):
            places = [place for place in places if not Path(place).is_relative_to(second)]
        elif flag == "--tmpfs":
            places.append(first)
    return places


def _memory_file() -> IO[bytes]:
    return open(os.memfd_create("bwrap"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _first_process(info: IO[bytes]) -> int:
    try:
        return int(json.loads(os.pread(info.fileno(), 1 << 12, 0))["child-pid"])
    except (ValueError, KeyError):
        raise NotStarted("bubblewrap did not name its process") from None
