"""A Python function: `check(output, sample)` gives a bool, a number or a Score."""

import inspect
import math
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from onceval.core.dispatch import Bundle
from onceval.core.options import Duration, Options, Project, seconds
from onceval.core.sample import Sample, Score
from onceval.graders.base import Ask, Grader, Ungradable, Verdict, measured
from onceval.workspace.functions import Function, call, describe
from onceval.workspace.sources import Sources, listed


class FunctionOptions(Options, kw_only=True):
    python: str
    threshold: float = 0.5
    timeout: Duration = 60
    params: dict[str, Any] = msgspec.field(default_factory=dict)
    sources: list[str] | None = None


class FunctionGrader(Grader):
    Options = FunctionOptions
    shorthand = "python"

    def __init__(self, options: FunctionOptions, project: Project) -> None:
        super().__init__(options, project)
        function = Function(options.python, project)
        files = function.sources() if options.sources is None else listed(options.sources, project.folder)
        self.identity["files"] = Sources(files).digests
        self._timeout = seconds(options.timeout)
        loaded = function.load()
        self._coroutine = inspect.iscoroutinefunction(loaded)
        self._function = partial(loaded, **options.params)
        signature = inspect.signature(self._function)
        self._bundle = "bundle" in signature.parameters
        others = [
            p for name, p in signature.parameters.items() if name != "bundle" and p.kind is not p.KEYWORD_ONLY
        ]
        self._sample = len(others) > 1
        try:
            signature.bind(*range(1 + self._sample), **dict.fromkeys(["bundle"] * self._bundle))
        except TypeError as error:
            raise ValueError(
                f"{function.name} must take (output, sample), and may take `bundle`: {error}"
            ) from None

    @classmethod
    def files(cls, options: FunctionOptions, folder: Path) -> list[Path]:
        place = options.python.rpartition(":")[0]
        return [folder / (place if place.endswith(".py") else f"{place.replace('.', '/')}.py")]

    def reference(self, sample: dict[str, Any]) -> Any:
        return sample if self._sample else None

    async def grade(self, bundle: Bundle, reference: Any, ask: Ask) -> Verdict:
        # Copies, so that what one grader changes never reaches the next.
        bundle, sample = msgspec.json.decode(
            msgspec.json.encode((bundle, reference)), type=tuple[Bundle, Any]
        )
        arguments = [bundle.output, Sample(sample)] if self._sample else [bundle.output]
        bound = partial(self._function, *arguments, **({"bundle": bundle} if self._bundle else {}))
        returned = await call(bound, self._timeout, self._coroutine)
        if returned is None:
            raise Ungradable(f"timeout: the grader took over {self._timeout:g} s")
        if returned.error:
            raise Ungradable(describe(returned.error, whole=False))
        return to_verdict(returned.value, self.options.threshold)


def to_verdict(result: Any, threshold: float) -> Verdict:
    if getattr(result, "shape", None) == ():  # a NumPy scalar
        result = result.item()
    if isinstance(result, int | float):
        result = Score(passed=result) if isinstance(result, bool) else Score(result)
    if not isinstance(result, Score):
        raise Ungradable(f"the grader returned {type(result).__name__}, and not a bool, a number or a Score")
    value, reason = None if result.value is None else float(result.value), str(result.reason)
    if value is not None and not math.isfinite(value):
        raise Ungradable(f"the grader returned {value}")
    if result.passed is not None:
        return Verdict(
            "passed" if result.passed else "failed",
            float(bool(result.passed)) if value is None else value,
            reason,
        )
    return Verdict("uncertain", None, reason) if value is None else measured(value, threshold, reason)
