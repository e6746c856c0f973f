"""Finds the project modules that Python code imports, without running it."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_NOT_PROJECT = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])


def installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        map(path.is_relative_to, _NOT_PROJECT)
    )


def project_modules(file: Path, name: str, roots: list[Path]) -> dict[str, Path]:
    return module_sources([name, *_imports(file, name)], roots) | {name: file}


def module_sources(names: Iterable[str], roots: list[Path]) -> dict[str, Path]:
    """The files of these modules, of their packages, and of all that they import in turn."""
    specs: dict[str, ModuleSpec | None] = {}
    files: dict[str, Path] = {}
    waiting = list(names)

    def locate(name: str) -> ModuleSpec | None:
        if name not in specs:
            parent = name.rpartition(".")[0]
            spec = specs[name] = _inside(locate(parent), name) if parent else _top(name, roots)
            if spec and spec.has_location and spec.origin:
                if installed(path := Path(spec.origin).resolve()):
                    specs[name] = None
                else:
                    files[name] = path
                    waiting.extend(_imports(path, name))
        return specs[name]

    while waiting:
        locate(waiting.pop())
    return files


def _top(name: str, roots: list[Path]) -> ModuleSpec | None:
    local = PathFinder.find_spec(name, [str(root) for root in roots])
    if not (local and local.origin) and name not in sys.stdlib_module_names:
        with suppress(ImportError, ValueError):
            return find_spec(name) or local
    return local


def _inside(package: ModuleSpec | None, name: str) -> ModuleSpec | None:
    # By its last part alone, since a nested namespace package would look for its parent in sys.modules.
    last, folders = name.rpartition(".")[2], list((package and package.submodule_search_locations) or ())
    spec = PathFinder.find_spec(last, folders)
    if spec and not spec.origin:
        spec.submodule_search_locations = [str(Path(folder, last)) for folder in folders]
    return spec


def package_depth(file: Path) -> int:
    """How many folders its relative imports take for packages."""
    return max((node.level for node in _nodes(file) if isinstance(node, ast.ImportFrom)), default=0)


def _imports(file: Path, name: str) -> Iterator[str]:
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _nodes(file: Path) -> Iterable[ast.AST]:
    try:
        return ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError, OSError, RecursionError):
        return ()  # not Python source, or broken: importing it will say so
