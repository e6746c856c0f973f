"""`--output`: the file appears whole or not at all, and never takes the place of evidence."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from onceval.cli.subject import Subject
from onceval.core.errors import Mistake


@contextmanager
def written_to(output: Path | None, subject: Subject) -> Iterator[None]:
    if output is None or str(output) == "-":
        yield
        return
    path, home = output.resolve(), subject.home
    if (
        path == subject.file.resolve()
        or path.is_relative_to(home.folder)
        or str(path).startswith(str(home.ledger))
    ):
        raise Mistake(f"--output {output} would overwrite the eval or its evidence. Choose another file.")
    special = output.exists() and not output.is_file()  # a pipe or a device
    if not special:
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = output if special else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file, redirect_stdout(file):
            yield
        if not special:
            draft.replace(path)
    finally:
        if not special:
            draft.unlink(missing_ok=True)
