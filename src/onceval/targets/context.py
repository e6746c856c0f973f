"""What a function target may ask for as `ctx`."""

from typing import Any

from onceval.core.dispatch import ToolCall
from onceval.workspace.outputs import plain_or_shown


class CallLimit(BaseException):
    """Not an Exception, so that a target's own retry loop does not swallow it."""


class Context:
    """One attempt's trace. Nothing recorded here is an attempt: the trial has one answer all the same."""

    def __init__(self, dispatch: str, call_limit: int | None) -> None:
        self.dispatch = dispatch  # unique to the attempt, so it can serve as an idempotency key
        self.trace: list[dict[str, Any]] = []
        self.tool_calls: list[ToolCall] = []
        self.usd: float | None = None
        self.calls = 0
        self._call_limit = call_limit

    @property
    def over_limit(self) -> bool:
        return self._call_limit is not None and self.calls > self._call_limit

    def call(self, name: str = "call") -> None:
        """Announces a paid call. The one that would pass `budget.target_calls` ends the trial instead."""
        self.calls += 1
        if self.over_limit:
            raise CallLimit
        self.event("call", name=name)

    def retry(self, reason: object = "") -> None:
        self.event("retry", reason=str(reason))

    def tool_call(self, name: str, arguments: Any = None, result: Any = None) -> None:
        self.tool_calls.append(ToolCall(str(name), plain_or_shown(arguments)))
        self.event("tool_call", name=name, arguments=arguments, result=result)

    def cost(self, usd: float) -> None:
        """Adds to what this attempt is known to have cost."""
        if not 0 <= usd < float("inf"):
            raise ValueError(f"a cost of {usd} is not possible")
        self.usd = (self.usd or 0.0) + float(usd)

    def event(self, type: str, /, **data: Any) -> None:
        # Copied now, since the function may change them later; and a trace must never spoil an answer.
        self.trace.append({name: plain_or_shown(value) for name, value in data.items()} | {"type": str(type)})
