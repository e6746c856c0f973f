"""Builds an attempt's workspace again, for a look."""

import asyncio
from pathlib import Path

from onceval.analysis.patches import Change
from onceval.core.errors import Mistake
from onceval.core.notes import Selection
from onceval.spec.evalfile import load
from onceval.spec.planner import Planner
from onceval.workspace.repository import PatchError, SetupFailed
from onceval.workspace.sandbox.disk import copy
from onceval.workspace.tasks import Site, Task
from onceval.workspace.tasks.start import rebuilt


def rebuild(file: Path, change: Change, folder: Path) -> None:
    """The base is its one commit, and the patch is uncommitted. Nothing that the agent wrote is run."""
    if folder.exists() and any(folder.iterdir()):
        raise Mistake(f"{folder} is not empty. Name a new folder.")
    evaluation, case = load(file, Selection(), with_targets=False), change.trial.slot.case
    if not evaluation.reader.sound("sandbox"):
        evaluation.reader.check()
    # The repository may have moved since.
    today = next((row for _, row in Planner(evaluation).samples() if row.get("id") == case.id), case.sample)

    async def build() -> None:
        async with rebuilt(Site(evaluation.project), change.start, Task.of(today)) as (_, workspace):
            await workspace.apply(change.patch)
            folder.mkdir(parents=True, exist_ok=True)
            copy(workspace.tree, folder.resolve())

    try:
        asyncio.run(build())
    except (ValueError, PatchError, SetupFailed) as error:
        raise Mistake(evaluation.project.secrets.clean(f"The workspace cannot be rebuilt: {error}")) from None
