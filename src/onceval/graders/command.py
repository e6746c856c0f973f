"""A program that reads `{output, sample, tool_calls}` as JSON on stdin, and exits 0 to pass or 1 to fail."""

import asyncio
import os
from pathlib import Path
from typing import Any

import msgspec

from onceval.core.dispatch import Bundle
from onceval.core.options import Duration, Options, Project, seconds
from onceval.core.sample import Score
from onceval.graders.base import Ask, Grader, Ungradable, Verdict, brief, verdict
from onceval.graders.function import to_verdict
from onceval.workspace import process
from onceval.workspace.command import Command
from onceval.workspace.sources import Sources, listed

_CRASHES = ("Traceback (most recent call last)", "SyntaxError: ", "\n    at ")  # these also exit 1


class CommandOptions(Options, kw_only=True):
    command: str | list[str | int | float]
    threshold: float = 0.5
    timeout: Duration = 60
    sources: list[str] | None = None


class CommandGrader(Grader):
    Options = CommandOptions
    shorthand = "command"

    def __init__(self, options: CommandOptions, project: Project) -> None:
        super().__init__(options, project)
        self._command, self._folder = Command(options.command, project), project.folder
        if problem := self._command.problem():
            raise ValueError(problem)
        files = (
            self._command.sources() if options.sources is None else listed(options.sources, project.folder)
        )
        self.identity |= {"command": self._command.identity, "files": Sources(files).digests}
        self._timeout = seconds(options.timeout)
        # With more at once, load would use up the time limit.
        self._cores = asyncio.Semaphore(os.cpu_count() or 1)

    @classmethod
    def files(cls, options: CommandOptions, folder: Path) -> list[Path]:
        words = options.command.split() if isinstance(options.command, str) else map(str, options.command)
        return [folder / word for word in words if os.path.isfile(folder / word)]

    def reference(self, sample: dict[str, Any]) -> dict[str, Any]:
        return sample

    async def grade(self, bundle: Bundle, reference: dict[str, Any], ask: Ask) -> Verdict:
        given = msgspec.json.encode(
            {"output": bundle.output, "sample": reference, "tool_calls": bundle.tool_calls}
        )
        async with self._cores:
            raw = await process.run(self._command.argv, given, self._folder, {}, self._timeout)
        printed, stderr = raw.body.decode(errors="replace").strip(), raw.meta.get("stderr", "").strip()
        if raw.error or raw.status not in (0, 1) or (raw.status and any(sign in stderr for sign in _CRASHES)):
            raise Ungradable(
                f"{raw.error or f'exit status {raw.status}'}: {stderr.rpartition(chr(10))[2]}".strip(": ")
            )
        last = printed.rpartition("\n")[2]
        if raw.status:
            return verdict(False, last or stderr.rpartition("\n")[2])
        return _printed(last, self.options.threshold)


def _printed(line: str, threshold: float) -> Verdict:
    """After exit status 0. A script that prints False has not passed the answer, whatever its status."""
    if (word := line.lower()) in ("false", "fail", "failed"):
        return verdict(False)
    try:
        said = msgspec.json.decode(line)
    except msgspec.DecodeError:
        if line.startswith("{") or word.lstrip("-") in ("nan", "inf", "none"):
            raise Ungradable(f"its last line is not JSON: {brief(line)}") from None
        return verdict(True)
    if isinstance(said, dict) and said.keys() & {"passed", "value"}:
        said = msgspec.convert(said, Score)
    return to_verdict(said, threshold)
