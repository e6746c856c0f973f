"""The `sandbox:` setting."""

import os
import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from onceval.core.options import Count, Options
from onceval.core.secrets import names_a_secret

Size = Annotated[int | str, Meta(description="Bytes, or a text such as 512MB or 4GB")]
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class SandboxOptions(Options, kw_only=True):
    kind: Literal["bubblewrap", "docker", "podman", "none"] | None = None
    network: bool = False
    env: list[str] | dict[str, str | int | float] = []  # noqa: RUF012
    memory: Size = "4GB"
    processes: Count = 1024
    output: Size = "64MB"
    mounts: list[str] = []  # noqa: RUF012
    engine_args: list[str] = []  # noqa: RUF012

    def __post_init__(self) -> None:
        if size(self.memory) < 16 << 20:
            raise ValueError(f"no program starts in {self.memory!r} of `memory`; write such as 512MB or 4GB")
        size(self.output)
        for name in self.env:
            if not VARIABLE.fullmatch(name):
                raise ValueError("`env` is a list of variables' names, or a mapping of names to values")
        for mount in self.mounts:
            source, colon, target = mount.partition(":")
            if not source or (colon and (not target.startswith("/") or ":" in target)):
                raise ValueError(f"write the mount {mount!r} as PATH or PATH:/PATH/INSIDE; it is read-only")
        if self.engine_args and self.kind in ("bubblewrap", "none"):
            raise ValueError("`engine_args` are for docker and podman")

    @property
    def variables(self) -> dict[str, str]:
        if isinstance(self.env, dict):
            return {name: str(value) for name, value in self.env.items()}
        return {name: os.environ[name] for name in self.env if name in os.environ}

    @property
    def identity(self) -> dict[str, Any]:
        """What can shape an answer. A key counts by its name alone, as does a variable that is passed on."""
        written = self.variables if isinstance(self.env, dict) else {}
        env = {name: None if names_a_secret(name) else written.get(name) for name in sorted(self.env)}
        limits = {"memory": size(self.memory), "processes": self.processes, "output": size(self.output)}
        return {"network": self.network, "env": env, "mounts": self.mounts, **limits}


def size(amount: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", str(amount).strip().lower())
    if not match or (value := int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))) < 1:
        raise ValueError(f"{amount!r} is not a size; write bytes, or such as 512MB or 4GB")
    return value
