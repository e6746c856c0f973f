"""Checks which tools an answer called."""

from typing import Any

from onceval.core.dispatch import Bundle
from onceval.core.options import Options, Project
from onceval.core.templates import Template
from onceval.graders.base import Ask, Grader, Verdict, brief, verdict
from onceval.graders.values import parse, same


class ToolOptions(Options, kw_only=True):
    tool: str = "{{ expected }}"
    arguments: dict[str, Any] | str | None = None  # the call may have others too
    negate: bool = False


class ToolCalled(Grader):
    Options = ToolOptions
    shorthand = "tool"

    def __init__(self, options: ToolOptions, project: Project) -> None:
        super().__init__(options, project)
        self._wanted = Template([options.tool, options.arguments or {}], typed=True)

    def reference(self, sample: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """An empty name means that no tool at all is to be called."""
        name, arguments = self._wanted.render(sample)
        try:
            arguments = parse(arguments or {})
        except ValueError:
            arguments = None
        if not isinstance(name, str | None) or not isinstance(arguments, dict):
            raise ValueError("`tool` must be a name, and `arguments` a JSON object")
        return (name or "").strip(), arguments

    async def grade(self, bundle: Bundle, reference: tuple[str, dict[str, Any]], ask: Ask) -> Verdict:
        name, due = reference
        calls = [
            call.arguments if isinstance(call.arguments, dict) else {}
            for call in bundle.tool_calls
            if call.name == name
        ]
        found = any(
            all(key in call and same(call[key], value) for key, value in due.items()) for call in calls
        )
        if calls and not found:
            seen = f"called {name} with {brief(calls[0])}"
        else:
            seen = f"called {', '.join(dict.fromkeys(call.name for call in bundle.tool_calls)) or 'no tool'}"
        return verdict((found if name else not bundle.tool_calls) != self.options.negate, seen)
