"""Loads and calls users' Python functions. They run beside the engine's loop, so they cannot stall it."""

import asyncio
import contextvars
import ctypes
import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from onceval.core.errors import suggest
from onceval.core.options import Project
from onceval.workspace.imports import installed, module_sources, project_modules


class Returned(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class Function:
    """`file.py:name` or `package.module:name`. Raises ValueError."""

    def __init__(self, reference: str, project: Project) -> None:
        place, _, self.name = reference.rpartition(":")
        if not place or not self.name:
            raise ValueError(f"write {reference!r} as FILE.py:FUNCTION or MODULE:FUNCTION")
        self._project = project
        self._module, self._roots = place, [project.folder]
        self.file: Path | None = None
        if place.endswith(".py"):
            self.file = (project.folder / place).resolve()
            if not self.file.is_file():
                raise ValueError(f"{place} was not found. Paths are relative to the eval file")
            root = self.file.parent
            while (root / "__init__.py").is_file() and root != project.folder:
                root = root.parent
            self._module = ".".join(self.file.relative_to(root).with_suffix("").parts)
            self._roots = [root, project.folder, self.file.parent]

    def sources(self) -> dict[str, Path]:
        if self.file:
            found = project_modules(self.file, self._module, self._roots)
        else:
            found = module_sources([self._module], self._roots)
        return {name.replace(".", "/") + path.suffix: path for name, path in found.items()}

    def load(self) -> Callable[..., Any]:
        sys.path[:0] = [root for root in dict.fromkeys(map(str, self._roots)) if root not in sys.path]
        # Cached bytecode is matched by whole seconds, so it could hide an edit that the fingerprint sees.
        sys.dont_write_bytecode = True
        try:
            module = self._import()
        except (Exception, SystemExit) as error:
            raise ValueError(f"importing {self._module} failed: {describe(error, whole=False)}") from None
        self._project.secrets.learn(os.environ)  # the import may have loaded a .env file
        try:
            function: Callable[..., Any] = reduce(getattr, self.name.split("."), module)
        except AttributeError:
            names = [name for name, value in vars(module).items() if callable(value)]
            raise ValueError(f"{self._module} has no {self.name!r}. {suggest(self.name, names)}") from None
        if not callable(function):
            raise ValueError(f"{self.name} is not a function")
        return function

    def _import(self) -> Any:
        if self.file is None or module_sources([self._module], self._roots).get(self._module) == self.file:
            module = importlib.import_module(self._module)
            if self.file is None or Path(getattr(module, "__file__", None) or "").resolve() == self.file:
                return module
        # Its name is taken by another module, or is not one that `import` can spell.
        spec = importlib.util.spec_from_file_location(f"{self.file.stem}_{len(sys.modules)}", self.file)
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def describe(error: BaseException, whole: bool = True) -> str:
    """The error and its place in the user's code; if `whole`, every frame of that code too."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<"]
    frames = [frame for frame in frames if not installed(Path(frame.filename))]
    summary = traceback.format_exception_only(error)[-1].strip()
    if isinstance(error, SyntaxError) and error.filename:
        summary += f" ({Path(error.filename).name}:{error.lineno})"
    elif frames:
        summary += f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})"
    return "\n".join([summary, *(line.rstrip() for line in traceback.format_list(frames[-20:]) if whole)])


@cache
def _users_loop() -> asyncio.AbstractEventLoop:
    """One for all coroutines, since their clients and locks belong to the loop that first used them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="coroutines", daemon=True).start()
    return loop


async def _awaited(awaitable: Awaitable[Any]) -> Returned:
    try:
        return Returned(await awaitable)
    except BaseException as error:
        return Returned(error=error)


async def call(function: Callable[[], Any], timeout: float, coroutine: bool = False) -> Returned | None:
    """None if the time ran out. `coroutine` says that calling the function only makes an awaitable."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            returned = _called(function) if coroutine else await _in_thread(function)
            if inspect.isawaitable(returned.value):
                running = asyncio.run_coroutine_threadsafe(_awaited(returned.value), _users_loop())
                return await asyncio.wrap_future(running)
            return returned
    return None


def _called(function: Callable[[], Any]) -> Returned:
    try:
        return Returned(function())
    except BaseException as error:
        return Returned(error=error)


async def _in_thread(function: Callable[[], Any]) -> Returned:
    future: Future[Returned] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    thread = threading.Thread(target=lambda: future.set_result(context.run(_called, function)), daemon=True)
    thread.start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        # A thread cannot be killed, but it can be made to raise when it next runs Python code.
        if thread.ident and not future.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
            )
        raise
