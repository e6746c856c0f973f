"""Runs untrusted programs: under bubblewrap, in a container, or, when the user says so, bare.

    sandbox = create(SandboxOptions(), project.folder)  # does no I/O; keep it for all jobs
    await sandbox.preflight(image)                      # raises Mistake; pulls or builds the image, if any
    raw = await sandbox.run(Job(["python3", "-"], stdin=code, timeout=10, hidden=[project.folder]))

A job with no `workspace` gets an empty one. To lay files in it or read them afterwards, use
`async with scratch() as room`, or a workspace of `onceval.workspace.repository`. Inside, `room.tree` is at
WORKDIR (or `workdir`), `room.home` at HOME and `room.tmp` at /tmp. What a job leaves there is untrusted:
read it with `read(folder, name)`, which follows no link.

`Raw.body` is standard output and `Raw.meta["stderr"]` the end of standard error. A program that a signal
ended has the status 128 + n. `Raw.error` is empty if the program ended by itself, or else:

    "sandbox"        the sandbox did not start, so nothing ran: unpaid infrastructure
    "spawn"          the sandbox has no such program, so nothing ran
    "killed"         the sandbox was killed from outside: infrastructure, possibly paid
    "timeout", "output_limit", "memory_limit", "process_limit"    the program passed that limit
"""

from onceval.workspace.sandbox.choice import create
from onceval.workspace.sandbox.image import Image
from onceval.workspace.sandbox.job import HOME, RELAY, WORKDIR, Job, Mount, Sandbox
from onceval.workspace.sandbox.options import SandboxOptions
from onceval.workspace.sandbox.room import Room, read, scratch

__all__ = [
    "HOME",
    "RELAY",
    "WORKDIR",
    "Image",
    "Job",
    "Mount",
    "Room",
    "Sandbox",
    "SandboxOptions",
    "create",
    "read",
    "scratch",
]
