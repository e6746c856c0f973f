"""No sandbox: the program runs as the user, in its workspace, with a clean environment."""

import os
import re
from dataclasses import replace

from onceval.core.dispatch import Raw
from onceval.workspace.sandbox.common import Common
from onceval.workspace.sandbox.job import HOME, Job
from onceval.workspace.sandbox.listener import on_host
from onceval.workspace.sandbox.program import GATE
from onceval.workspace.sandbox.room import Room
from onceval.workspace.sandbox.toolchain import variables


class Bare(Common):
    kind = "none"

    async def execute(self, job: Job, room: Room) -> Raw:
        places = {mount.target: mount.source for mount in self.shown(job)}
        places |= {job.inside(room): room.tree, HOME: room.home}
        names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))

        def outside(text: str) -> str:
            """Nothing can be mounted, so the paths are rewritten instead."""
            return re.sub(rf"(?<![\w./-])({names})(?![\w.-])", lambda match: str(places[match[1]]), text)

        # With the ceiling, git does not take a repository around the workspace for the workspace's.
        own = {"TMPDIR": str(room.tmp), "GIT_CEILING_DIRECTORIES": str(room.folder), **variables(os.environ)}
        env = {name: outside(value) for name, value in self.environment(job, **own).items()}
        program = self.program(replace(job, argv=[outside(word) for word in job.argv]))
        async with program.waiting(GATE, room.tree, {}):
            await program.run(env, on_host() if job.serve else None)
        return program.raw()
