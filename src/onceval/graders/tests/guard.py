"""Undoes the part of a patch that could change how tests are found, run or reported."""

import ast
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
      | (.*/)?test[^/]*\.txt  # pytest runs these as doctests
      | (.*/)?(test_[^/]*\.py | tests?\.py | [^/]*_(test|spec)\.(py|go|rb) | [^/]*\.(test|spec)\.[cm]?[jt]sx?)""",
    re.VERBOSE,
)
_RUNNERS = "pytest _pytest py pluggy iniconfig packaging pygments exceptiongroup tomli typing_extensions"
_PLUGINS = "anyio attr attrs colorama coverage execnet hypothesis mock nose nose2 typeguard xdist"
_THEIR_NEEDS = "sniffio idna sortedcontainers outcome trio uvloop psutil setuptools pkg_resources importlib_metadata zipp"
_TRIED = "org java jnius backports_abc apport_python_hook"  # imported if they are there, as on Jython
_INSTALLED = frozenset(f"{_RUNNERS} {_PLUGINS} {_THEIR_NEEDS} {_TRIED}".split())
_PRIVATE = re.compile(
    rf"pytest_.*|_+({'|'.join(sorted(_INSTALLED))}|sysconfigdata|distutils|manylinux|virtualenv)(_.*)?"
)
_IMPORTED = _INSTALLED | sys.stdlib_module_names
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
    workspace: Workspace,
    changed: list[str],
    base: Collection[str],
    hidden: dict[str, str],
    tests: TestsOptions,
) -> list[str]:
    """`hidden` is what the tests will bring, with any Python text. Returns the paths that were put back."""
    script = " ".join(argv_of(tests.run))
    words = [word.removeprefix("./") for word in re.findall(r"[\w./+-]+", script)]
    started = re.findall(
        r"(?:^|[;&|\n]|-e?c |\b(?:\w*sh|python[\d.]*|node|ruby|perl) )\s*(?=(?:\./)?([\w./+-]+))", script
    )
    named = {word for word in started if _SCRIPT.search(word.rpartition("/")[2]) and word in base}
    named |= {name for word in words for name in _RECIPES.get(word.rpartition("/")[2], ())}
    searched = {"", "src", "lib", *(folder for name in hidden for folder in files.above(name))}
    searched = {f for f in searched if not f or f"{f}/__init__.py" not in base}  # a package is not searched

    # A runner imports the packages above a test. One that the tests import by name is the solution's to write.
    imports = re.findall(r"(?m)^\+?\s*(?:from|import) (.*)", "\n".join([*hidden.values(), tests.patch]))
    wanted = set(re.findall(r"\w+", " ".join(imports)))
    above = {folder for name in hidden for folder in files.above(name)}
    packages = {"__init__.py", *(f"{f}/__init__.py" for f in above if f.rpartition("/")[2] not in wanted)}

    def suspect(name: str) -> bool:
        return bool(
            _listed(name, tests.protect)
            or files.under(name, named)
            or any(map(_MACHINERY.fullmatch, name.split("/")))
            or (not tests.mount and _TESTS.fullmatch(name))
            or (name in packages and name not in base)
            or _shadows(name, searched, base)
        )

    changed = [name for name in changed if not _listed(name, tests.allow)]
    undone = {name for name in changed if suspect(name)}
    shared = {
        name: read(workspace.tree, name)
        for name in changed
        if name not in undone and (name.rpartition("/")[2] in _SHARED or _loads_tests(workspace, name))
    }
    await workspace.restore([*undone, *shared])
    for name, new in shared.items():
        if new is not None and _sections(name, new) == _sections(name, read(workspace.tree, name) or b""):
            await workspace.put({name: new})
        else:
            undone.add(name)
    return sorted(undone)


def _loads_tests(workspace: Workspace, name: str) -> bool:
    """unittest lets a package say which tests it has."""
    return name.endswith("/__init__.py") and b"load_tests" in (read(workspace.tree, name) or b"")


def _listed(name: str, patterns: list[str]) -> bool:
    paths = [name, *files.above(name)]
    return any(fnmatchcase(path, pattern.rstrip("/")) for pattern in patterns for path in paths)


def _shadows(name: str, searched: set[str], base: Collection[str]) -> bool:
    """Whether it adds a module that Python would import in place of the test runner's, or one of its own."""
    for path in name, *files.above(name):
        folder, _, last = path.rpartition("/")
        module, _, suffix = last.partition(".")
        importable = suffix in ("", "py") or suffix.endswith(("so", "pyd"))
        if folder in searched and importable and (module in _IMPORTED or _PRIVATE.fullmatch(module)):
            stem = f"{folder}/{module}".lstrip("/")
            # A folder with no `__init__` never hides an installed module.
            hides = path == name or name.startswith(f"{path}/__init__.")
            if hides and path not in base and f"{stem}.py" not in base and f"{stem}/__init__.py" not in base:
                return True
    return False


def _sections(name: str, data: bytes) -> object:
    """What a shared file says about tests. One that cannot be read equals no other."""
    try:
        if name.endswith(".py"):
            return [code for code in map(ast.unparse, ast.parse(data).body) if "load_tests" in code]
        if name.endswith(".toml"):
            document = tomllib.loads(data.decode())
            paths = ("tool.pytest", "tool.tox", "tool.coverage", "project.entry-points.pytest11")
            return [_find(document, path) for path in paths]
        parser = configparser.RawConfigParser()
        parser.read_string(data.decode())
        about_tests = re.compile("pytest|tox|nose|coverage|entry_points|aliases")
        return {title: dict(parser[title]) for title in parser.sections() if about_tests.search(title)}
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return object()


def _find(document: object, path: str) -> object:
    for key in path.split("."):
        if not isinstance(document, dict) or key not in document:
            return None
        document = document[key]
    return document
