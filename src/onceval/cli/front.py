"""The front of `run`: it starts the engine, draws its progress, and passes on Ctrl-C. It holds no evidence."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from onceval.engine.events import Event, Failed, Finished, Started

if TYPE_CHECKING:
    from onceval.engine.proposal import Request

DRAIN, CANCEL, DETACH = b"s", b"n", b"d"
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Front:
    def __init__(self, request: Callable[[], "Request"]) -> None:
        """Forks before any thread exists, which saves starting Python twice. `request` runs in the engine."""
        self.signal: int | None = None
        self._interrupts = 0
        orders, self._orders = os.pipe()
        self._events, events = os.pipe()
        sys.stdout.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(self._orders)
                os.close(self._events)
                from onceval.cli.engine_process import EngineProcess

                EngineProcess(orders, events).serve(request)
            finally:
                os._exit(1)
        os.close(orders)
        os.close(events)
        for number in SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _on_signal(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        self._interrupts += number == signal.SIGINT
        self._order(CANCEL if self._interrupts > 1 else DRAIN)

    def _order(self, order: bytes) -> None:
        with suppress(OSError):
            os.write(self._orders, order)

    def follow(self, show: Callable[[Event], None], detach: bool) -> Finished | Failed | Started:
        """Shows events up to the engine's last word; with `detach`, only until its work has begun."""
        decode = msgspec.json.Decoder(Event).decode
        with open(self._events, "rb") as pipe:
            for line in pipe:
                if not line.endswith(b"\n"):
                    break
                if isinstance(event := decode(line), Finished | Failed):
                    os.waitpid(self.pid, 0)
                    return event
                with suppress(OSError):  # the terminal may be gone
                    show(event)
                if detach and isinstance(event, Started) and not self.signal:
                    self._order(DETACH)
                    return event
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if self.signal and not status:
            return Failed("Interrupted before anything was sent.", 4)
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        return Failed(
            f"The engine ended {how}. All that it had stored is safe: run the same command to resume.", 4
        )
