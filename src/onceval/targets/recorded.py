"""Outputs that were made elsewhere, read from a column."""

from typing import Any

import msgspec

from onceval.core.dispatch import Blame, Bundle, Fault, Finding, Raw
from onceval.core.errors import suggest
from onceval.core.fields import lookup
from onceval.core.line import Line
from onceval.core.options import Options, Project
from onceval.targets.base import Target


class RecordedOptions(Options, kw_only=True):
    recorded: str


class RecordedTarget(Target):
    Options = RecordedOptions
    needs_prompt = False
    retry_safe = True

    def __init__(self, options: RecordedOptions, project: Project) -> None:
        self.label = self.endpoint = self._column = options.recorded
        self.identity = {"column": options.recorded}

    def request(self, prompt: Any, sample: dict[str, Any]) -> Any:
        try:
            return lookup(sample, self._column)
        except KeyError:
            raise ValueError(
                f"there is no column {self._column!r}. {suggest(self._column, sample)}"
            ) from None

    def worst_case(self, request: Any) -> float:
        return 0.0

    async def send(self, request: Any, dispatch: str) -> Raw:
        return Raw(0, msgspec.json.encode(request))

    async def reconcile(self, request: Any, line: Line) -> tuple[Finding, Raw | None]:
        return Finding.TERMINAL, await self.send(request, line.id)

    def read(self, raw: Raw, at: float) -> Bundle | Fault:
        if (output := msgspec.json.decode(raw.body)) is None:
            return Fault(Blame.REJECTED, "not_recorded", f"{self._column} is null in this row")
        return Bundle(output, usd=0.0, ms=None)
