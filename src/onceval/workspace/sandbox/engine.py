"""Docker's or Podman's command line, and its images."""

import asyncio
import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from onceval.core.errors import Mistake
from onceval.workspace import process
from onceval.workspace.sandbox.disk import in_thread
from onceval.workspace.sandbox.image import Image

BUILD_LIMIT = 3600.0


class Built(NamedTuple):
    id: str
    workdir: str


class Engine:
    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self.name = name
        self._arguments = arguments
        self._built: dict[Image, Built] = {}
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __call__(self, *arguments: str, timeout: float = 120) -> str:
        """Raises Mistake."""
        raw = await process.run([self.name, *arguments], b"", Path("/"), {}, timeout)
        if raw.error or raw.status:
            said = raw.body.decode(errors="replace").splitlines() + raw.meta.get("stderr", "").splitlines()
            raise Mistake(
                "\n".join([f"`{self.name} {arguments[0]}` failed: {raw.error}".strip(), *said[-15:]])
            )
        return raw.body.decode(errors="replace").strip()

    async def built(self, image: Image) -> Built:
        """Pulls or builds it if need be. All later jobs get this very image, wherever its tag moves."""
        if image not in self._built:
            if not shutil.which(self.name):
                raise Mistake(f"{self.name} was not found. Install Podman or Docker to run containers")
            tag = image.name or f"localhost/onceval:{await in_thread(lambda: image.identity)}"
            async with self._building[tag]:
                if image not in self._built:
                    self._built[image] = await self._obtain(image, tag)
        return self._built[image]

    async def _obtain(self, image: Image, tag: str) -> Built:
        with suppress(Mistake):
            return await self._inspect(tag)
        if image.dockerfile:
            file = image.dockerfile.absolute()
            build = ["build", *self._for_builds(), "--tag", tag, "--file", str(file), str(file.parent)]
            await self(*build, timeout=BUILD_LIMIT)
        else:
            await self("pull", "--quiet", tag, timeout=BUILD_LIMIT)
        return await self._inspect(tag)

    async def _inspect(self, tag: str) -> Built:
        found = json.loads(await self("image", "inspect", tag))[0]
        return Built(found["Id"], (found.get("Config") or {}).get("WorkingDir") or "/")

    def _for_builds(self) -> list[str]:
        """Those of the user's arguments for `run` that a build needs too."""
        known = {"--ulimit", "--platform", *["--runtime"] * (self.name == "podman")}
        words = [
            part for word in self._arguments for part in (word.split("=", 1) if word[:2] == "--" else [word])
        ]
        return [f"{flag}={value}" for flag, value in pairwise(words) if flag in known]
