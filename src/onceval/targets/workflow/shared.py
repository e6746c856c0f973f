"""The workspace that a trial's steps share. Its state after each step is stored, as a patch on the base."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from onceval.core.dispatch import Raw
from onceval.core.errors import Mistake
from onceval.targets.agent.bench import Bench, Unready
from onceval.workspace.repository import Workspace
from onceval.workspace.tasks import Site, Task


class Shared(AsyncExitStack):
    def __init__(self, site: Site, bench: Bench, task: Task) -> None:
        super().__init__()
        self.patch = b""  # after the last step that has ended
        self._site, self._bench, self._task = site, bench, task
        self._workspace: Workspace | None = None
        self._holds: bytes | None = None  # the state on disk, when that is known

    async def ready(self) -> Workspace:
        """As the last step left it: the same folder, or after a crash a new one from the stored patch."""
        if self._workspace is None or self._holds != self.patch:
            await self.aclose()
            self._workspace = await self.enter_async_context((await self._site.base(self._task)).workspace())
            await self._workspace.apply(self.patch)
            self._holds = self.patch
        return self._workspace

    async def open(self) -> Workspace:
        """For a step that is about to work in it."""
        workspace = await self.ready()
        self._holds = None
        return workspace

    async def put(self, files: dict[str, bytes]) -> None:
        assert self._workspace
        await self._workspace.put(files)

    async def stamp(self, raw: Raw) -> Raw:
        """Adds the workspace's state to a step's outcome."""
        assert self._workspace
        raw.meta = raw.meta | await self._bench.change(self._task, self._workspace)
        self._holds = raw.meta["patch"].encode() if "patch" in raw.meta else None
        return raw

    async def attempt(
        self, task: Task, work: Callable[[Workspace], Awaitable[Raw]], prepare: Callable[[], Awaitable[None]]
    ) -> Raw:
        """Stands in for an agent's own bench."""
        try:
            await prepare()
        except Mistake as error:
            return Raw(0, meta={"stderr": str(error)}, error=Unready.SANDBOX.value)
        return await self.stamp(await work(await self.open()))
