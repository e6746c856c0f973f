"""Bases, the private workspaces that are copied from them, and patches.

At plan time, name an origin. These block, and raise ValueError saying what to mend:

    origin = resolve(repo, commit, cache)  # a Commit, of a local path or a URL that is mirrored in `cache`
    origin = Folder.at(path)               # or ImageFolder(image, workdir), or EMPTY
    origin.identity                        # the same anywhere; for a commit, its tree id
    origin.private                         # the paths to add to a job's `hidden`, besides the cache

At run time:

    bases = Bases(cache)
    base = await bases.get(origin, hide=["tests/hidden"], setup=Job(argv), sandbox=sandbox)  # or SetupFailed
    async with base.workspace() as ws:
        await sandbox.run(Job(argv, workspace=ws, hidden=[folder, cache, *origin.private]))
        patch = await ws.patch()                   # or PatchError; `ws.left_out` names what git cannot hold
    async with base.workspace() as ws:
        changed = await ws.apply(patch)            # the paths that it changed; or PatchError
        await ws.restore(["conftest.py"])          # as in the base, or gone if the base has none
        await ws.put({"tests/test_a.py": b"..."})  # bytes, or the Path of a file or folder; or one folder

`await touched(patch)` lists a patch's paths without applying it, and `base.files` has the base's.
"""

from onceval.workspace.repository.bases import Base, Bases, SetupFailed
from onceval.workspace.repository.commits import resolve
from onceval.workspace.repository.origins import EMPTY, Commit, Folder, ImageFolder, Origin
from onceval.workspace.repository.patches import MAX_PATCH, PatchError, touched
from onceval.workspace.repository.workspace import Workspace

__all__ = [
    "EMPTY",
    "MAX_PATCH",
    "Base",
    "Bases",
    "Commit",
    "Folder",
    "ImageFolder",
    "Origin",
    "PatchError",
    "SetupFailed",
    "Workspace",
    "resolve",
    "touched",
]
