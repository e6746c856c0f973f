"""Runs commands on the real engine, and can crash or lose power at any commit or send."""

import asyncio
import random
import shutil
from contextlib import ExitStack, closing
from unittest.mock import patch

from onceval.core.errors import Halt, OncevalError
from onceval.engine.control import Control
from onceval.engine.session import Session, prepare
from onceval.ledger.home import Home
from onceval.ledger.writer import Writer
from onceval.providers.http import Http
from onceval.providers.model import Model
from onceval.spec.planner import draft
from onceval.targets import KINDS

from .biller import Biller
from .clock import VirtualLoop
from .disk import Disk


class Machine(ExitStack):
    def __init__(self, folder, seed):
        super().__init__()
        self.random = random.Random(seed)
        random.seed(seed)  # for the engine's jitter
        self.home = Home(folder)
        self.ledger_files = [self.home.ledger, self.home.ledger.with_name("ledger.db-wal")]
        self.biller = Biller(self.random, self.point)
        self.committed = set()  # the hash of every record whose commit has returned
        self.trace = []
        self.crashed = None
        self._plan = self._image = None
        self.disk = Disk()
        self.callback(self.disk.unregister)
        for patched in (
            patch.object(Http, "fetch", self.biller.fetch),
            patch.object(Model, "reconcile", self.biller.reconcile),
            patch.object(Writer, "commit", self._crashable(Writer.commit)),
            patch.object(Writer, "register", self._crashable(Writer.register)),
            patch.object(Home, "write_index", self._crashable(Home.write_index)),
            patch("onceval.ledger.home.BALLAST", 0),
            patch.dict(KINDS, {"turns": "proof.simulation.agent:Agent"} | KINDS, clear=True),
            patch("os.fsync"),
            patch("time.sleep"),
        ):
            self.enter_context(patched)

    def _crashable(self, write):
        def wrapped(writer, *arguments):
            self.point(f"before {write.__name__}")
            write(writer, *arguments)
            self.committed.update(record[5] for record in getattr(arguments[0], "records", ()))
            self.point(f"after {write.__name__}")

        return wrapped

    def calm(self):
        """For what is done outside a run."""
        self.crashed = self._plan = None

    def point(self, name):
        if not self.crashed:
            self.trace.append(name)
            if self._plan and len(self.trace) == self._plan[1]:
                self._strike(self._plan[0], name)
        if self.crashed:
            raise asyncio.CancelledError

    def _strike(self, how, where):
        if how in ("drain", "cancel"):
            for control in self._controls:
                control.stop(Halt("interrupted", "Ctrl-C"), now=how == "cancel")
            return
        # The disk is remembered as it is now, so nothing that the dying engine still does has any effect.
        self.crashed = where
        self._image = self.files()
        if how == "power":
            self._image |= {path: self.disk.after_power_cut(path, self.random) for path in self.ledger_files}
        asyncio.get_running_loop().stop()

    def files(self):
        kept = [
            *self.ledger_files,
            *self.home.folder.glob("experiments/*"),
            *self.home.folder.glob("current/*"),
        ]
        return {path: path.read_bytes() for path in kept if path.exists()}

    def restore(self, image):
        shutil.rmtree(self.home.folder, ignore_errors=True)
        for path, content in image.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        for path in self.ledger_files:
            self.disk.adopt(path)

    def run(self, *requests, strike=None, after=0):
        """Runs the commands side by side. Gives each one's report or error, or nothing after a crash."""
        self._plan = strike and (strike, len(self.trace) + after)
        self._controls = [Control() for _ in requests]
        self.crashed, self.biller.down_until = None, 0
        with closing(VirtualLoop(self.random)) as loop:
            tasks = [
                loop.create_task(self._command(*pair)) for pair in zip(requests, self._controls, strict=True)
            ]
            try:
                return loop.run_until_complete(asyncio.gather(*tasks))
            except (RuntimeError, asyncio.CancelledError):
                if not self.crashed:
                    raise
                return []
            finally:
                _end_all(loop)
                if self.crashed:
                    self.restore(self._image)

    async def _command(self, request, control):
        await asyncio.sleep(self.random.uniform(0, 0.5) * (len(self._controls) > 1))
        try:
            evaluation = prepare(request)
            drafted = None if request.command == "regrade" else draft(evaluation)
            return await Session(request, evaluation, drafted, control, lambda event: None).run()
        except OncevalError as error:
            return error


def _end_all(loop):
    loop.set_exception_handler(lambda *_: None)
    while tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.call_soon(loop.stop)
        loop.run_forever()
