"""A container image, by name or by what it is built from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onceval.workspace.sandbox.disk import folder_digest


@dataclass(frozen=True)
class Image:
    name: str = ""
    dockerfile: Path | None = None  # its folder is the build's context

    def __post_init__(self) -> None:
        if bool(self.name) == bool(self.dockerfile):
            raise ValueError("give either an image's name or a Dockerfile")
        if self.name.startswith("-") or any(map(str.isspace, self.name)):
            raise ValueError(f"{self.name!r} is not an image's name")
        if self.dockerfile and not self.dockerfile.is_file():
            raise ValueError(f"the Dockerfile {self.dockerfile} was not found")

    @cached_property
    def identity(self) -> str:
        """The same wherever the files are."""
        if not self.dockerfile:
            return self.name
        return folder_digest(self.dockerfile.parent, {".git", ".onceval"}, self.dockerfile.name)
