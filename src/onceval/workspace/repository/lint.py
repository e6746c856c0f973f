"""What keeps a set of files from being the same workspace on every machine."""

import os
import unicodedata
from collections.abc import Collection, Iterator, Mapping

from onceval.workspace.repository.files import MAX_PATH

_SHOWN = 5


def check(names: Collection[str], links: Mapping[str, str], submodules: Collection[str] = ()) -> None:
    """Raises ValueError with all the problems."""
    problems = [f"{name!r} is a submodule; commit its files instead" for name in submodules]
    problems += _of_names(names)
    problems += [
        f"the link {name!r} leads out of the tree, to {target!r}; remove it or make it relative"
        for name, target in links.items()
        if _escapes(name, links)
    ]
    if problems:
        more = len(problems) - _SHOWN
        raise ValueError(". ".join(problems[:_SHOWN] + [f"And {more:,} more"] * (more > 0)))


def _of_names(names: Collection[str]) -> Iterator[str]:
    paths = set(names)
    level = paths
    while level := {path.rpartition("/")[0] for path in level} - {""}:
        paths |= level
    seen: dict[str, str] = {}
    for path in sorted(paths):
        folder, _, last = path.rpartition("/")
        if last.lower() in ("", ".", "..", ".git") or len(os.fsencode(path)) > MAX_PATH:
            yield f"the path {path!r} cannot be checked out; rename it"
        elif not last.isascii() and any("\ud800" <= character <= "\udfff" for character in last):
            yield f"the path {os.fsencode(path)!r} is not UTF-8; rename it"
        elif (
            other := seen.setdefault(f"{folder}/{unicodedata.normalize('NFD', last).casefold()}", path)
        ) != path:
            yield f"{other!r} and {path!r} are one path where case is ignored; rename one"


def _escapes(link: str, links: Mapping[str, str]) -> bool:
    """Follows it as the kernel would, through the other links."""
    place: list[str] = []
    ahead, hops = link.split("/"), 0
    while ahead and hops < 40:  # a loop leads nowhere
        part = ahead.pop(0)
        if part == "..":
            if not place:
                return True
            place.pop()
        elif (target := links.get("/".join([*place, part]))) is not None:
            if target.startswith("/"):
                return True
            ahead, hops = target.split("/") + ahead, hops + 1
        elif part not in ("", "."):
            place.append(part)
    return False
