"""Finds and loads users' Python functions."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Collection
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

from onceval.core.errors import suggest
from onceval.core.options import Project
from onceval.workspace.faults import describe
from onceval.workspace.imports import module_sources, package_depth, project_modules
from onceval.workspace.sources import by_name

_claimed: dict[str, Path] = {}  # the file behind each module name that a loaded function may import


class Function:
    """`file.py:name` or `package.module:name`. Raises ValueError."""

    def __init__(self, reference: str, project: Project) -> None:
        place, _, self.name = reference.rpartition(":")
        if not place or not self.name:
            raise ValueError(f"write {reference!r} as FILE.py:FUNCTION or MODULE:FUNCTION")
        self.identity = reference.replace(f"{project.folder}/", "")
        self._project = project
        self._module, self._roots = place, [project.folder]
        self._file: Path | None = None
        if place.endswith(".py"):
            self._file = file = (project.folder / place).resolve()
            if not file.is_file():
                raise ValueError(f"{place} was not found. Paths are relative to the eval file")
            root = file.parents[min(package_depth(file), len(file.parents) - 1)]
            while (root / "__init__.py").is_file() and root != project.folder:
                root = root.parent
            self._module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            self._roots = [root, project.folder, file.parent]

    @cached_property
    def _modules(self) -> dict[str, Path]:
        if self._file:
            return project_modules(self._file, self._module, self._roots)
        return module_sources([self._module], self._roots)

    def sources(self) -> dict[str, Path]:
        return by_name(set(self._modules.values()), self._project.folder)

    def load(self, params: dict[str, Any]) -> "partial[Any]":
        self._claim_names()
        sys.path[:0] = [root for root in dict.fromkeys(map(str, self._roots)) if root not in sys.path]
        # Cached bytecode is matched by whole seconds, so it could hide an edit that the fingerprint sees.
        sys.dont_write_bytecode = True
        try:
            module = self._import()
        except (Exception, SystemExit) as error:
            raise ValueError(f"importing {self._module} failed: {describe(error, whole=False)}") from None
        finally:
            self._project.secrets.learn(os.environ)  # the import may have loaded a .env file
        try:
            function: Callable[..., Any] = reduce(getattr, self.name.split("."), module)
        except AttributeError:
            names = [name for name, value in vars(module).items() if callable(value)]
            hint = suggest(self.name, names) if names else "It defines no function."
            raise ValueError(f"{self._module} has no {self.name!r}. {hint}") from None
        if not callable(function):
            raise ValueError(f"{self.name} is not a function")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ValueError(f"{self.name} yields. Wrap it in a function that returns the whole result")
        try:
            inspect.signature(function).bind_partial(**params)
        except TypeError as error:
            raise ValueError(f"`params` do not suit {self.name}: {error}") from None
        return partial(function, **params)

    def _claim_names(self) -> None:
        """A process has one module of each name, so v2/app.py would silently run with v1/helper.py."""
        for name, path in self._modules.items():
            loaded = getattr(sys.modules.get(name), "__file__", None)
            other = _claimed.setdefault(name, Path(loaded).resolve() if loaded else path)
            if other != path and (path != self._file or "." in name):
                raise ValueError(
                    f"{path} and {other} are both the module {name!r}, and one process cannot import both. "
                    "Rename one, or use a `command` target"
                )

    def _import(self) -> Any:
        if self._file is None:
            return importlib.import_module(self._module)
        found = module_sources([self._module], self._roots).get(self._module)
        if found == self._file == _claimed[self._module]:
            module = importlib.import_module(self._module)
            if Path(getattr(module, "__file__", None) or "").resolve() == self._file:
                return module
        # Its name is taken by another module, or is not one that `import` can spell.
        name = f"{self._file.stem.replace('.', '_')}_{len(sys.modules)}"
        spec = importlib.util.spec_from_file_location(name, self._file)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def extras(function: "partial[Any]", offered: Collection[str]) -> dict[str, str]:
    """What each parameter after the first is given: the offer of its name, or as a required second, the sample.

    Raises TypeError if the function cannot be called so.
    """
    signature, given = inspect.signature(function), {}
    for place, (name, parameter) in enumerate(list(signature.parameters.items())[1:]):
        required = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty
        if name in offered and name not in function.keywords:
            given[name] = name
        elif required and place == 0:
            given[name] = "sample"
    signature.bind(None, **given)
    return given
