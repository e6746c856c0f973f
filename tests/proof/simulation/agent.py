"""A multi-turn target behind the real relay. It runs in the loop, since virtual time cannot host threads."""

import asyncio

from onceval.core.dispatch import Bundle, Raw
from onceval.targets.base import PricedOptions
from onceval.targets.door import Host


class AgentOptions(PricedOptions, kw_only=True):
    turns: int


class Agent(Host):
    Options = AgentOptions
    confined = True

    def __init__(self, options, project):
        super().__init__(options)
        self.label = self.endpoint = "agent"
        self.identity = {"turns": options.turns}

    async def perform(self, request, line, door=None):
        await line.begin()
        messages, clock = [{"role": "user", "content": request}], asyncio.get_running_loop().time
        for _ in range(self.identity["turns"]):
            if (reply := await door.chat(messages, [], {})) is None:
                await asyncio.Future()  # the relay ends the attempt
            await asyncio.sleep(0.05)
            # A timing, so that a replay's requests are not the recorded bytes.
            messages = [*messages, reply.message, {"role": "user", "content": f"ok in {clock():.3f}s"}]
        return Raw(0, reply.text.encode())

    def read(self, raw, at):
        return Bundle(raw.body.decode())
