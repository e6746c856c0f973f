"""A command line from an eval file, and the files that it stands on."""

import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from onceval.core.options import Project
from onceval.workspace.imports import module_sources, project_modules
from onceval.workspace.sources import by_name

_SUFFIXES = "py sh bash zsh js mjs cjs jsx ts mts tsx rb pl php lua r jl go rs java kt c h cpp"
SOURCE_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())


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
        if Path(script).suffix in SOURCE_SUFFIXES and " " not in script and not (folder / script).exists():
            return f"the script {script!r} was not found. Paths are relative to the eval file"
        return None

    def sources(self) -> dict[str, Path]:
        """The files that it names, the source files beside its scripts, and what Python ones import."""
        folder, words = self._project.folder, self.argv["/" not in self.argv[0] :]
        for word in list(words):
            with suppress(ValueError):
                words += [part.rpartition("=")[2] for part in shlex.split(word)]  # sh -c "...", --config=FILE
        named = {
            (folder / word).parent.resolve() / Path(word).name
            for word in words
            if os.path.isfile(folder / word)
        }
        files = set(named)
        for script in named:
            if script.suffix.lower() in SOURCE_SUFFIXES:
                beside = {path for path in script.parent.iterdir() if path.suffix.lower() in SOURCE_SUFFIXES}
                files |= {path for path in beside if path.is_file()} - self._project.not_sources
            if script.suffix == ".py":
                files |= set(project_modules(script, script.stem, [script.parent]).values())
        if "-m" in self.argv[:-1]:
            module = self.argv[self.argv.index("-m") + 1]
            files |= set(module_sources([module, f"{module}.__main__"], [folder]).values())
        return by_name(files, folder)
