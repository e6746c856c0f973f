"""A program that reads the input on stdin and prints its answer."""

import os
from pathlib import Path
from typing import Any

from msgspec import field

from onceval.core.dispatch import Blame, Bundle, Fault, Raw
from onceval.core.errors import Mistake
from onceval.core.identity import as_text
from onceval.core.line import Line
from onceval.core.options import Project
from onceval.core.secrets import surely_secret
from onceval.targets.base import PricedOptions
from onceval.targets.door import Door, Host
from onceval.workspace import process
from onceval.workspace.command import Command
from onceval.workspace.process import FROM_OUTSIDE
from onceval.workspace.sources import Sources, listed

TEMPORARY_FAILURE = 75


class CommandOptions(PricedOptions, kw_only=True):
    command: str | list[str | int | float]
    env: dict[str, str | int | float] = field(default_factory=dict)
    sources: list[str] | None = None


class CommandTarget(Host):
    Options = CommandOptions

    def __init__(self, options: CommandOptions, project: Project) -> None:
        super().__init__(options)
        self._command = command = Command(options.command, project)
        self._folder = project.folder
        self._env = {name: str(value) for name, value in options.env.items()}
        if any(not name or "=" in name or "\0" in name + value for name, value in self._env.items()):
            raise ValueError("write `env` as {NAME: VALUE}")
        project.secrets.learn(self._env)
        files = command.sources() if options.sources is None else listed(options.sources, project.folder)
        self._sources = Sources(files)
        self.label = self.endpoint = project.secrets.clean(" ".join(command.identity))[:60]
        self.identity = {
            "argv": command.identity,
            "env": {name: value for name, value in self._env.items() if not surely_secret(name)},
            "files": self._sources.digests,
            "timeout": self.timeout,
        }

    def request(self, prompt: Any, sample: dict[str, Any]) -> str:
        return as_text(prompt)

    def changed(self) -> Path | None:
        return self._sources.changed()

    async def preflight(self) -> None:
        if problem := self._command.problem():
            raise Mistake(f"{problem}.")

    async def perform(self, request: str, line: Line, door: Door | None = None) -> Raw:
        env, timeout = {**self._env, "ONCEVAL_DISPATCH": line.id}, self.timeout
        if door:
            direct = ",".join(
                filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])
            )
            env |= door.environment(await door.listen()) | {"NO_PROXY": direct, "no_proxy": direct}
            timeout = door.time_left(timeout)
        await line.begin()
        return await process.run(self._command.argv, request.encode(), self._folder, env, timeout)

    def read(self, raw: Raw, at: float) -> Bundle | Fault:
        return read_exit(raw, self.timeout, self.usd)


def read_exit(raw: Raw, timeout: float, usd: float | None) -> Bundle | Fault:
    stderr = raw.meta.get("stderr", "").strip()
    last_words = stderr.rpartition("\n")[2][:300]
    output = raw.body.decode(errors="replace").removesuffix("\n")
    if raw.error == "spawn":
        return Fault(Blame.UNPAID, "spawn_failed", stderr)
    if raw.error:
        limit = {
            "timeout": f"{timeout:g} s",
            "output_limit": f"{process.MAX_OUTPUT >> 20} MB of output",
        }
        return Bundle(output, raw.error, True, f"ended after {limit[raw.error]}\n{stderr}".strip(), usd=usd)
    if raw.status == TEMPORARY_FAILURE:
        return Fault(Blame.MAYBE_PAID, "temporary_failure", last_words)
    if -raw.status in FROM_OUTSIDE or raw.status - 128 in FROM_OUTSIDE:  # a shell reports 128 + n
        return Fault(Blame.MAYBE_PAID, "killed", f"by signal {abs(raw.status) % 128}")
    if raw.status:
        ending = f"exit status {raw.status}" if raw.status > 0 else f"signal {-raw.status}"
        detail = f"{ending}: {last_words}".strip(": ") + ("" if stderr == last_words else f"\n{stderr}")
        return Bundle(output, "nonzero_exit", True, detail, usd=usd)
    return Bundle(output, usd=usd)
