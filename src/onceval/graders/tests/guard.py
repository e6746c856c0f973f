"""Undoes the part of a patch that could change how tests are found, run or reported."""

import configparser
import re
import sys
import tomllib
from collections.abc import Collection
from fnmatch import fnmatchcase

from onceval.graders.tests.options import TestsOptions
from onceval.workspace.repository import Workspace, files
from onceval.workspace.sandbox import read
from onceval.workspace.tasks import argv_of

# Each of these matches a file or a folder, at any depth.
_MACHINERY = re.compile(
    r"""conftest(\..*)? | \.?pytest\.(ini|toml) | tox\.(ini|toml) | noxfile\.py | \.coveragerc | \.?unittest\.cfg
      | (site|user)customize(\..*)? | .*\.(pth|pyc|egg-link) | (?i:.*\.(dist-info|egg-info|egg)) | pyvenv\.cfg
      | __pycache__ | \.pytest_cache | \.?venv | site-packages | \.tox | \.python-version | node_modules
      | (jest|vitest|playwright|karma|ava)\.(config|conf|setup|workspace)\..* | \.mocharc.* | \.(npm|yarn)rc.*
      | \.rspec | phpunit\.xml.* | \.cargo | \.mvn | go\.work""",
    re.VERBOSE,
)
_TESTS = re.compile(
    r"""(.*/)?(tests|__tests__|src/test)(/.*)? | (test|testing|spec)(/.*)?
      | (.*/)?(test_[^/]*\.py | tests?\.py | [^/]*_(test|spec)\.(py|go|rb) | [^/]*\.(test|spec)\.[cm]?[jt]sx?)""",
    re.VERBOSE,
)
_RUNNERS = "pytest _pytest py pluggy iniconfig packaging pygments exceptiongroup tomli typing_extensions"
_PLUGINS = "anyio attr attrs colorama coverage execnet hypothesis mock nose nose2 typeguard xdist"
_IMPORTED = frozenset({*sys.stdlib_module_names, *_RUNNERS.split(), *_PLUGINS.split()})
_SCRIPT = re.compile(r"(?i)test|check|verify|grade")
# Files that say what a program does when it is told to test.
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    "rake": ("Rakefile",),
    "mvn": ("pom.xml",),
    "cargo": ("Cargo.toml",),
    "gradlew": ("gradlew", "gradle", "build.gradle", "build.gradle.kts", "settings.gradle"),
    **dict.fromkeys(("npm", "npx", "yarn", "pnpm", "bun", "jest", "mocha", "vitest"), ("package.json",)),
}
_SHARED = ("pyproject.toml", "setup.cfg")  # only some of their sections are about tests


async def undo_tampering(
    workspace: Workspace, changed: list[str], base: Collection[str], hidden: list[str], tests: TestsOptions
) -> list[str]:
    """`hidden` are the paths that the tests will bring. Returns those that were put back as in the base."""
    script = " ".join(argv_of(tests.run))
    words = [word.removeprefix("./") for word in re.findall(r"[\w./+-]+", script)]
    started = re.findall(
        r"(?:^|[;&|\n]|-e?c |\b(?:\w*sh|python[\d.]*|node|ruby|perl) )\s*(?=(?:\./)?([\w./+-]+))", script
    )
    named = {word for word in started if _SCRIPT.search(word.rpartition("/")[2]) and word in base}
    named |= {name for word in words for name in _RECIPES.get(word.rpartition("/")[2], ())}
    searched = {"", "src", "lib", *(folder for name in hidden for folder in files.above(name))}
    searched = {f for f in searched if not f or f"{f}/__init__.py" not in base}  # a package is not searched

    def suspect(name: str) -> bool:
        return bool(
            _listed(name, tests.protect)
            or files.under(name, named)
            or any(map(_MACHINERY.fullmatch, name.split("/")))
            or (not tests.mount and _TESTS.fullmatch(name))
            or (name == "__init__.py" and name not in base)  # pytest would import it
            or _shadows(name, searched, base)
        )

    changed = [name for name in changed if not _listed(name, tests.allow)]
    undone = {name for name in changed if suspect(name)}
    shared = {
        name: read(workspace.tree, name)
        for name in changed
        if name.rpartition("/")[2] in _SHARED and name not in undone
    }
    await workspace.restore([*undone, *shared])
    for name, new in shared.items():
        if new is not None and _sections(name, new) == _sections(name, read(workspace.tree, name) or b""):
            await workspace.put({name: new})
        else:
            undone.add(name)
    return sorted(undone)


def _listed(name: str, patterns: list[str]) -> bool:
    paths = [name, *files.above(name)]
    return any(fnmatchcase(path, pattern.rstrip("/")) for pattern in patterns for path in paths)


def _shadows(name: str, searched: set[str], base: Collection[str]) -> bool:
    """Whether it adds a module that Python would import in place of the test runner's, or one of its own."""
    for path in name, *files.above(name):
        folder, _, last = path.rpartition("/")
        module, _, suffix = last.partition(".")
        importable = suffix in ("", "py") or suffix.endswith(("so", "pyd"))
        if folder in searched and importable and (module in _IMPORTED or module.startswith("pytest_")):
            stem = f"{folder}/{module}".lstrip("/")
            # A folder with no `__init__` never hides an installed module.
            hides = path == name or name.startswith(f"{path}/__init__.")
            if hides and path not in base and f"{stem}.py" not in base and f"{stem}/__init__.py" not in base:
                return True
    return False


def _sections(name: str, data: bytes) -> object:
    """What a shared file says about tests. One that cannot be read equals no other."""
    try:
        if name.endswith(".toml"):
            document = tomllib.loads(data.decode())
            paths = ("tool.pytest", "tool.tox", "tool.coverage", "project.entry-points.pytest11")
            return [_find(document, path) for path in paths]
        parser = configparser.RawConfigParser()
        parser.read_string(data.decode())
        about_tests = re.compile("pytest|tox|nose|coverage|entry_points|aliases")
        return {title: dict(parser[title]) for title in parser.sections() if about_tests.search(title)}
    except (ValueError, RecursionError, configparser.Error):
        return object()


def _find(document: object, path: str) -> object:
    for key in path.split("."):
        if not isinstance(document, dict) or key not in document:
            return None
        document = document[key]
    return document
