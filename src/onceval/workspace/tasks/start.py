"""Names the workspace that an attempt began with, and builds it again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from onceval.workspace.repository import Workspace
from onceval.workspace.sandbox.disk import in_thread
from onceval.workspace.tasks.site import Site
from onceval.workspace.tasks.task import Task

START = "workspace"  # the type of the trace event that names an attempt's base


def start_of(site: Site, task: Task) -> dict[str, Any]:
    """The trace event for a pinned task."""
    return {"type": START, "task": msgspec.to_builtins(task), "shown": site.identity(task)}


@asynccontextmanager
async def rebuilt(site: Site, start: dict[str, Any], today: Task) -> AsyncIterator[tuple[Task, Workspace]]:
    """The workspace that an attempt began with. The row of today says only where its files now are.

    Raises ValueError if they have changed, and what `Site.base` raises.
    """
    task = msgspec.convert(start["task"], Task)
    task.repo = task.repo and (today.repo or task.repo)
    task.dockerfile = task.dockerfile and (today.dockerfile or task.dockerfile)
    now = await in_thread(site.identity, task)
    if changed := [key for key in ("base", "image") if now.get(key) != start["shown"].get(key)]:
        raise ValueError(f"the case's {changed[0]} is no longer the one that this attempt began with")
    async with (await site.base(task)).workspace() as workspace:
        yield task, workspace
