"""The sandbox for a case with an image: a Docker or Podman container.

A container's processes are not ours, and would outlive us. So its first process is a keeper that ends when
its input from us closes, and the job is executed beside it.
"""

import os
import re
import secrets
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from onceval.core.dispatch import Raw
from onceval.core.errors import Mistake
from onceval.workspace import process
from onceval.workspace.sandbox import listener
from onceval.workspace.sandbox.common import Common, covered, private
from onceval.workspace.sandbox.disk import in_thread
from onceval.workspace.sandbox.engine import BUILD_LIMIT, Engine
from onceval.workspace.sandbox.image import Image
from onceval.workspace.sandbox.job import HOME, WORKDIR, Job, Mount
from onceval.workspace.sandbox.options import SandboxOptions, size
from onceval.workspace.sandbox.program import GATE, NotStarted, Program
from onceval.workspace.sandbox.room import Room, scratch

_DOOR, _EXPORT = "/onceval/door", "/onceval/export"
# It reads in a subshell, so that it reaps orphans meanwhile. At the end it tells whether the kernel killed
# for memory, and gives the files that the container's users wrote to the owner of their folders.
_KEEPER = """
owner=$(stat -c %u:%g /tmp 2>/dev/null); printf ++
while (read -r _); [ $? -gt 128 ]; do :; done
kill -9 -1
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r line; do echo "$line"; done <$file
done
chown -hR "$owner" "$@"; echo kept
"""


class Container(Common):
    advice = (
        "Check that the engine runs and that the image has /bin/sh. `engine_args` adds to its `run` command"
    )

    def __init__(self, kind: str, options: SandboxOptions, folder: Path) -> None:
        super().__init__(options, folder)
        self.kind = kind
        self._engine = Engine(kind, options.engine_args)

    async def identify(self, image: Image | None) -> str:
        if not image:
            raise Mistake(f"a {self.kind} sandbox needs an `image`. Name one, or choose another `kind`")
        return (await self._engine.built(image)).id

    async def export(self, image: Image, workdir: str, folder: Path) -> str:
        workdir = workdir or (await self._engine.built(image)).workdir
        if workdir == "/":
            return WORKDIR  # the whole image cannot be a workspace
        argv = ["/bin/sh", "-c", f'[ ! -d "$0" ] || cp -RPp "$0/." {_EXPORT}', workdir]
        raw = await self.run(
            Job(argv, image=image, mounts=[Mount(folder, _EXPORT, True)], timeout=BUILD_LIMIT)
        )
        if raw.error or raw.status:
            raise Mistake(f"{workdir} cannot be copied from the image: {raw.meta.get('stderr', raw.error)}")
        return workdir

    async def execute(self, job: Job, room: Room) -> Raw:
        name, program = f"onceval-{secrets.token_hex(8)}", self.program(job)
        async with (
            scratch(room.folder.parent.parent) as spare,
            self._kept(name, job, room, spare) as keeper,
            program.waiting([self.kind, "exec", "--interactive", name, *GATE]),
        ):
            relay = await self._listen(name, spare.tree) if job.serve else None
            await program.run(self.environment(job), relay, "ulimit -c 0; ")
        raw = program.raw()
        if raw.status and not raw.error:
            if re.search(rb"^oom_kill [1-9]", keeper.stdout, re.MULTILINE):
                raw.error = "memory_limit"
            elif b"kept" not in keeper.stdout:
                raw.error = "killed"
        return raw

    @asynccontextmanager
    async def _kept(self, name: str, job: Job, room: Room, spare: Room) -> AsyncIterator[Program]:
        mounts = self._mounts(job, room, spare)
        argv = [self.kind, "run", "--name", name, *self._arguments(mounts), "--workdir", job.inside(room)]
        argv += ["--entrypoint", "/bin/sh", await self.identify(job.image), "-c", _KEEPER, "keeper"]
        argv += [mount.target for mount in mounts if mount.writable]
        keeper, removal = Program(Job(argv), 1 << 20), ["rm", "--force", "--volumes", name]
        with process.undertaker([self.kind, *removal]) as undertaker:
            try:
                async with keeper.waiting(argv):
                    try:
                        yield keeper
                    finally:
                        keeper.feed(b"\n")
                        await keeper.wait(60)
            finally:
                if b"kept" not in keeper.stdout or keeper.error:
                    with suppress(Mistake):
                        await self._engine(*removal)
                undertaker.kill()

    def _mounts(self, job: Job, room: Room, spare: Room) -> list[Mount]:
        mounts = [Mount(room.tmp, "/tmp", True), Mount(room.home, HOME, True)]
        mounts += [Mount(room.tree, job.inside(room), True), *[Mount(spare.tree, _DOOR)] * bool(job.serve)]
        for mount in self.shown(job):
            mounts.append(mount)
            for path, place in covered(mount, private(job, room)):
                mounts.append(Mount(spare.tmp if path.is_dir() else Path(os.devnull), place))
        return mounts

    def _arguments(self, mounts: list[Mount]) -> list[str]:
        memory = size(self.options.memory)
        arguments = ["--rm", "--interactive", "--pull=never", "--stop-timeout=0", "--log-driver=none"]
        arguments += ["--user=0:0", "--hostname=sandbox", "--cap-drop=MKNOD", "--cap-drop=NET_RAW"]
        arguments += ["--security-opt=no-new-privileges", "--security-opt=label=disable"]
        arguments += [f"--memory={memory}", f"--memory-swap={memory}"]
        arguments += [f"--pids-limit={self.options.processes + 8}"]  # the keeper and the runtime need a few
        arguments += ["--network=none"] * (not self.options.network)
        arguments += ["--http-proxy=false"] * (self.kind == "podman")  # a proxy's URL may hold a password
        for mount in mounts:
            fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
            quoted = [
                '"{}"'.format(field.replace('"', '""')) if re.search('[,"]', field) else field
                for field in fields
            ]
            arguments += ["--mount", ",".join(quoted + ["readonly"] * (not mount.writable))]
        return arguments + self.options.engine_args

    async def _listen(self, name: str, door: Path) -> socket.socket:
        if sys.platform != "linux":
            raise NotStarted("the model relay cannot reach a container in a virtual machine; it needs Linux")
        with suppress(Mistake, NotStarted, OSError, ValueError):
            found = await self._engine("inspect", "--format", "{{.State.Pid}}", name)
            # With a remote engine the number means nothing here.
            if b"keeper" in Path(f"/proc/{int(found)}/cmdline").read_bytes():
                return await in_thread(listener.beside, int(found), door)
        # The container belongs to root, and we do not. Its own Python can make the socket.
        try:
            helper = [self.kind, "exec", name, "python3", "-I", "-c", listener.HAND_OUT, _DOOR]
            return await in_thread(listener.receive, helper, door)
        except NotStarted as error:
            raise NotStarted(
                f"{error}. Use a rootless engine on this machine, or an image with python3"
            ) from None
