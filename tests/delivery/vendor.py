"""The loopback provider, with batches, background responses and stored completions.

In a batch a prompt may also be tagged `expired`, `cancelled`, `missing` or `status-0`.
"""

import json
import threading
from collections import Counter, defaultdict

from backoffice import Backoffice, error, step_of
from provider import Provider, _answer, _send
from provider_formats import FORMATS, Http


class Vendor(Provider):
    """`mishaps[step]` lists what befalls the next requests of a step, and `always[step]` all of them.

    An Http is the reply, and nothing is done. After "drop", "cut", "garbled", "500" and "stall" the work is
    done, but not all of the reply arrives. After "unread" not even the request does.
    """

    def __init__(self):
        super().__init__()
        self.office = Backoffice(self._item)
        self.mishaps, self.always = defaultdict(list), {}
        self.steps = Counter()
        self.stalled = threading.Event()

    @property
    def sizes(self):
        return [job.size for job in self.office.batches.values()]

    def _item(self, wire, body, name):
        call = self._record(wire, "", {"x-api-key": self.key or ""}, body)
        if refusal := self._rejection(call):
            return refusal
        if unrun := next((tag for tag in ("expired", "cancelled") if call.tagged(tag)), None):
            return unrun
        if not (wire == "messages" and call.tagged("500")):
            self._billed[call.model, call.prompt] += 1
        if call.tagged("500"):
            return self._error(wire, 500, "server_error")
        lost = next((tag for tag in ("missing", "status-0") if call.tagged(tag)), None)
        return lost or Http(200, FORMATS[wire][0](call, _answer(call)))

    async def _generate(self, call, reader, writer):
        if call.body.get("store") and not self._rejection(call):
            document = FORMATS[call.wire][0](call, _answer(call))
            if call.tagged("failed"):
                document |= {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
            told = self.office.keep(call.body, document)
            if call.body.get("background"):
                self._billed[call.model, call.prompt] += 1
                return writer.close() if call.tagged("drop") else await _send(Http(200, told), writer)
        return await super()._generate(call, reader, writer)

    async def _handle(self, method, path, headers, reader, writer):
        if (step := step_of(method, path)) is None:
            return await super()._handle(method, path, headers, reader, writer)
        self.office.url = self.url
        self.steps[step] += 1
        mishap = self.mishaps[step].pop(0) if self.mishaps[step] else self.always.get(step)
        if mishap == "unread":
            self.stalled.set()
            self._released.clear()
            await self._released.wait()
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        if refusal := self._barred("chat", headers) or (mishap if isinstance(mishap, Http) else None):
            return await _send(refusal, writer)
        reply = self.office.handle(step, path, headers, body)
        if mishap in ("garbled", "500"):
            reply = (
                Http(200, json.dumps(reply.body).encode()[:20])
                if mishap == "garbled"
                else error(500, "api_error")
            )
        data = reply.encode()
        if mishap not in ("drop", "cut", "stall"):
            return writer.write(data)
        if mishap != "drop":
            writer.write(data[: len(data) - len(data.partition(b"\r\n\r\n")[2]) // 2])
        if mishap == "stall":
            self.stalled.set()
            await reader.read()
        return writer.close()
