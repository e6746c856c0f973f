"""An event loop that jumps to its next timer, and runs "threads" at seeded moments."""

import asyncio
import selectors

LONGEST = 3600  # simulated seconds, after which a command is taken to hang


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None and self.now < LONGEST, "the engine hangs"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, random):
        self.random = random
        super().__init__(selector := _Selector())
        self.time = lambda: selector.now

    def run_in_executor(self, executor, function, *arguments):
        async def later():
            await asyncio.sleep(self.random.uniform(0, 0.02))
            result = function(*arguments)
            await asyncio.sleep(self.random.uniform(0, 0.02))
            return result

        return self.create_task(later())
