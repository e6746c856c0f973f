"""The `tests` grader's options, which a row's `tests` column may also give."""

from typing import Any, Self

import msgspec
from msgspec import field

from onceval.core.options import Duration, Options, seconds
from onceval.workspace.repository.files import checked
from onceval.workspace.sandbox.options import VARIABLE
from onceval.workspace.tasks import Words, argv_of, column
from onceval.workspace.tasks.task import cell

TIMEOUT = 600


class TestsOptions(Options, kw_only=True):
    run: Words = ""
    files: str | dict[str, str] = ""
    write: dict[str, str] = field(default_factory=dict)
    patch: str = ""
    mount: str = ""
    junit: str = ""
    fail_to_pass: list[str] = field(default_factory=list)
    pass_to_pass: list[str] = field(default_factory=list)
    reward: bool = False
    threshold: float = 1.0
    protect: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    env: dict[str, str | int | float] = field(default_factory=dict)
    timeout: Duration | None = None
    network: bool | None = None

    def __post_init__(self) -> None:
        argv_of(self.run)
        if self.timeout is not None:
            seconds(self.timeout)
        self.junit = self.junit and checked(self.junit)
        for place in (*self.write, *(place for place in self.sources if place not in ("", "."))):
            checked(place)
        if self.mount and not (self.mount.startswith("/") and self.mount.strip("/")):
            raise ValueError("`mount` is an absolute path, such as /tests")
        if self.reward and (self.junit or self.fail_to_pass or self.pass_to_pass):
            raise ValueError("tests are read either by `reward` or by a JUnit report, not both")
        if not all(map(VARIABLE.fullmatch, self.env)):
            raise ValueError("write `env` as {NAME: VALUE}")

    @property
    def sources(self) -> dict[str, str]:
        return self.files if isinstance(self.files, dict) else {"": self.files} if self.files else {}

    def for_row(self, sample: dict[str, Any]) -> Self:
        """The row's keys over these; but the eval has the last word on time and network. Raises ValueError."""
        own = cell(sample.get("tests")) or {}
        own = {"files": own} if isinstance(own, str) else own
        if not isinstance(own, dict):
            raise ValueError("`tests` is a mapping, such as {files: hidden/, run: [python3, -m, pytest]}")
        if "network" in own:
            raise ValueError("a row cannot set `network`. Set it on the grader")
        given = msgspec.to_builtins(self)
        tests = column(given | own | ({"timeout": self.timeout} if self.timeout else {}), type(self), "tests")
        if tests.mount and not tests.files:
            raise ValueError("`mount` needs `files`")
        return tests
