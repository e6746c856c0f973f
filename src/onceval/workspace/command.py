"""A command line from an eval file, and the files that it stands on."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from onceval.core.options import Project
from onceval.workspace.imports import module_sources, project_modules
from onceval.workspace.sources import by_name

_SUFFIXES = "py sh bash zsh js mjs cjs jsx ts mts tsx rb pl php lua r jl go rs java kt c h cpp"
SOURCE_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
_INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|node|tsx|ruby|perl|php|lua|Rscript|julia")


class Command:
    def __init__(self, words: str | list[str | int | float], project: Project) -> None:
        """Raises ValueError. A text is split as a shell would split it, but no shell runs it."""
        self.argv = shlex.split(words) if isinstance(words, str) else [str(word) for word in words]
        self._project = project
        if not self.argv or any("\0" in word for word in self.argv):
            raise ValueError("write the command as a list, such as [python3, app.py]")
        if isinstance(words, str) and {"|", "&&", "||", ">", ">>", "<", ";"} & set(self.argv):
            raise ValueError('no shell runs a command. Write [sh, -c, "..."] for pipes and redirection')

    @property
    def identity(self) -> list[str]:
        return [word.replace(f"{self._project.folder}/", "") for word in self.argv]

    def problem(self) -> str | None:
        """Why it cannot start, if that can be told without starting it."""
        program, folder = self.argv[0], self._project.folder
        if not shutil.which(folder / program if "/" in program else program):
            if (folder / program).is_file():
                return f"{program!r} cannot be run as it is. Make it executable, and write ./{Path(program).name}"
            return f"the program {program!r} was not found"
        script = self.argv[1] if len(self.argv) > 1 else ""
        runs_it = _INTERPRETER.fullmatch(Path(program).name) and not script.startswith("-")
        if runs_it and not os.path.exists(folder / script):
            return f"the script {script!r} was not found. Paths are relative to the eval file"
        return None

    def named(self) -> set[Path]:
        """The files that its words name."""
        paths = (self._project.folder / word for word in self._words())
        return {path.parent.resolve() / path.name for path in paths if os.path.isfile(path)}

    def sources(self) -> dict[str, Path]:
        """The files that it names, the source files beside its scripts, and what Python ones import."""
        folder, words, named = self._project.folder, list(self._words()), self.named()
        files = set(named)
        for script in filter(self._is_script, named):
            beside = {
                path for path in script.parent.iterdir() if _is_source(path)
            } - self._project.not_sources
            files |= beside
            # Any other script may start any of the Python files beside it.
            for file in [script] if script.suffix == ".py" else [script, *beside]:
                files |= set(project_modules(file, file.stem, [file.parent]).values())
        for module in (word for option, word in pairwise(words) if option == "-m"):
            files |= set(module_sources([module, f"{module}.__main__"], [folder]).values())
        return by_name(files, folder)

    def _words(self) -> Iterator[str]:
        """All that may name a file to run or read, also within `sh -c "..."` and `--config=FILE`."""
        for argument in self.argv["/" not in self.argv[0] :]:  # a bare program comes from PATH
            yield argument
            lexer = shlex.shlex(argument, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            with suppress(ValueError):
                for before, word in pairwise(["", *lexer]):
                    if not before.endswith(">") and (name := word.rpartition("=")[2]) != argument:
                        yield name

    def _is_script(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            return _is_source(path) or (path.is_relative_to(self._project.folder) and file.read(2) == b"#!")
        return False


def _is_source(path: Path) -> bool:
    return path.suffix.lower() in SOURCE_SUFFIXES and path.is_file()
