"""Picks the sandbox. It is never `none` unless the user wrote that."""

import shutil
import sys
from pathlib import Path

from onceval.core.dispatch import Raw
from onceval.workspace.sandbox.bare import Bare
from onceval.workspace.sandbox.bubblewrap import Bubblewrap
from onceval.workspace.sandbox.container import Container
from onceval.workspace.sandbox.image import Image
from onceval.workspace.sandbox.job import Job, Sandbox
from onceval.workspace.sandbox.options import SandboxOptions


def create(options: SandboxOptions, folder: Path, path: str = "") -> Sandbox:
    """The options' paths are relative to `folder`. `path` is a folder of programs to add to the user's PATH."""
    match options.kind:
        case None:
            return _ByCase(options, folder, path)
        case "bubblewrap":
            return Bubblewrap(options, folder, path)
        case "none":
            return Bare(options, folder)
        case engine:
            return Container(engine, options, folder)


class _ByCase(Sandbox):
    def __init__(self, options: SandboxOptions, folder: Path, path: str) -> None:
        self.options = options
        self._container = Container("podman" if shutil.which("podman") else "docker", options, folder)
        self._plain = Bubblewrap(options, folder, path) if sys.platform == "linux" else self._container

    def _for(self, image: Image | None) -> Sandbox:
        return self._container if image else self._plain

    async def preflight(self, image: Image | None = None, serve: bool = False) -> None:
        await self._for(image).preflight(image, serve)

    async def run(self, job: Job) -> Raw:
        return await self._for(job.image).run(job)

    async def identify(self, image: Image | None) -> str:
        return await self._for(image).identify(image)

    async def export(self, image: Image, workdir: str, folder: Path) -> str:
        return await self._container.export(image, workdir, folder)
