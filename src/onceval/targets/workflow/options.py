"""The workflow file."""

from typing import Annotated, Any, Literal

import regex
from msgspec import Meta, field

from onceval.core.options import Dollars, Duration, Options, seconds

SideEffect = Literal["none", "local", "network", "paid", "production"]
Access = Literal["shared", "exclusive"]
Id = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,39}$")]
MAX_STEPS = 200


class StepOptions(Options, kw_only=True):
    id: Id
    command: str | list[str | int | float] | None = None
    agent: Any = None
    prompt: str | None = None
    input: str | None = None
    model: str | dict[str, Any] | None = None
    version: str = ""
    env: dict[str, str | int | float] = field(default_factory=dict)
    network: bool | None = None
    sources: list[str] = field(default_factory=list)
    graders: list[Any] = field(default_factory=list)

    side_effect: SideEffect | None = None
    recovery: Literal["manual", "retry_safe"] = "manual"
    resources: list[str] | dict[str, Access] = field(default_factory=dict)
    timeout: Duration = 600
    max_usd: Dollars | None = None
    redact: list[str] = field(default_factory=list)
    boundary: Literal["default"] | None = None

    def __post_init__(self) -> None:
        seconds(self.timeout)
        if (self.command is not None) == (self.agent is not None or self.prompt is not None):
            raise ValueError(
                "a step has a `command`, a `prompt` for the model, or an `agent` with its `prompt`"
            )
        if self.command is None and self.input is not None:
            raise ValueError("`input` is a command's standard input; write `prompt` here")
        if self.network is not None and self.kind != "agent":
            raise ValueError("`network` is for an agent; a command runs with no sandbox")
        if self.kind == "model" and self.side_effect in ("none", "local"):
            raise ValueError("a model's call is `paid`")
        for pattern in self.redact:
            try:
                if regex.compile(pattern).search(""):
                    raise ValueError(f"the pattern {pattern!r} in `redact` matches the empty text")
            except regex.error as error:
                raise ValueError(f"{pattern!r} in `redact` is not a regular expression: {error}") from None

    @property
    def kind(self) -> Literal["command", "agent", "model"]:
        return "command" if self.command is not None else "model" if self.agent is None else "agent"

    @property
    def effect(self) -> SideEffect:
        return self.side_effect or ("paid" if self.kind == "model" else "local")

    @property
    def access(self) -> dict[str, Access]:
        """In the one order in which every process takes them."""
        named = (
            self.resources if isinstance(self.resources, dict) else dict.fromkeys(self.resources, "exclusive")
        )
        return {name: "shared" if named[name] == "shared" else "exclusive" for name in sorted(named)}


class Pin(Options, kw_only=True):
    path: str
    sha256: str


class Flow(Options, kw_only=True):
    description: str = ""
    steps: Annotated[list[StepOptions], Meta(min_length=1)]
    max_recovery_attempts: Annotated[int, Meta(ge=0, le=100)] = 3
    boundary: Pin | None = None

    def __post_init__(self) -> None:
        ids = [step.id for step in self.steps]
        if not 0 < len(ids) <= MAX_STEPS:
            raise ValueError(f"a workflow has 1 to {MAX_STEPS} steps")
        if twice := next((id for id in ids if ids.count(id) > 1), None):
            raise ValueError(f"two steps have the id {twice!r}")


class WorkflowOptions(Options, kw_only=True):
    workflow: str
