"""A loopback model provider that keeps the bill, whatever its client believes.

    with Provider() as p:     # serves from a thread; give `p.url` as `base_url`, for any provider name
        ...
        assert p.bill().repeated == 0

    python tests/provider.py [--port N] [--latency S] [--max-inflight N]     # prints its URL; GET /bill

It speaks Chat Completions, Responses and Anthropic Messages, plain and streamed. It answers "a + b" in the
last message with the sum: the model `right` always, `half` only when the sum is even, and `wrong` never.
An answer uses 100 input and 10 output tokens.

A tag in the last message picks a fault. `[tag]` and `[tag-always]` apply to every request with that model
and prompt, and `[tag-once]` to the first only.

    not billed    429  503  quota  too-long  400  bad-param
    no answer     drop  hang  trickle  500  504  garbled  cut  error-in-200
    answered      wrong  refuse  filter  truncated  no-usage  cached  echo-key
"""

import argparse
import asyncio
import json
import re
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self
from urllib.parse import unquote

from provider_formats import Answer, Call, Http, Json, api_key, render, stream


@dataclass
class Bill:
    billed: int
    distinct: int
    repeated: int
    answered: int
    rejected: int
    inflight: int
    peak_inflight: int
    calls: dict[tuple[str, str], int]  # billed requests by model and prompt


class Provider:
    """Every public attribute may be set while it serves."""

    def __init__(
        self,
        latency: float = 0.0,
        max_inflight: int = 0,
        key: str | None = None,
        script: Callable[[Call], str | Answer | Http | None] | None = None,
        tls: ssl.SSLContext | None = None,
        port: int = 0,
    ) -> None:
        self.latency = latency
        self.max_inflight = max_inflight  # above this, 429
        self.key = key  # any other gets a 401 that quotes it
        self.script = script  # None from it means the usual answer; an Http 4xx, 503 or 529 is not billed
        self.models = ["right", "half", "wrong"]
        self.retry_after: float | None = 1
        self.fail_with: int | None = None  # the status of every reply, until `heal`
        self.pages: dict[str, Http] = {}  # replies to GET, by the path after /v1
        self.log: list[Call] = []
        self.keep_log = True
        self.connections = 0
        self._tls, self._port = tls, port
        self._inflight = 0
        self._writers: set[asyncio.StreamWriter] = set()
        self._released = asyncio.Event()
        self._released.set()
        self.reset()

    # For tests

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._bind()
        self._run(self._listen())
        return self

    def __exit__(self, *_: object) -> None:
        self._run(self._shut())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}/v1"

    def bill(self) -> Bill:
        calls = dict(self._billed)
        total = sum(calls.values())
        counts = self._answered, self._rejected, self._inflight, self._peak
        return Bill(total, len(calls), total - len(calls), *counts, calls)

    def reset(self) -> None:
        self._seen: Counter[tuple[str, str]] = Counter()
        self._billed: Counter[tuple[str, str]] = Counter()
        self._answered = self._rejected = self._peak = 0
        self._hold_after: float = float("inf")
        self._total = 0
        self.log = []

    def wait_for(self, condition: Callable[[Bill], object], timeout: float = 30) -> None:
        deadline = time.monotonic() + timeout
        while not condition(self.bill()):
            assert time.monotonic() < deadline, f"still waiting, with {self.bill()}"
            time.sleep(0.005)

    def hold(self, after: int = 0) -> None:
        """Once `after` calls have been billed in all, keeps the later ones in flight until `heal`."""
        self._loop.call_soon_threadsafe(self._released.clear)
        self._hold_after = after

    def refuse(self) -> None:
        """Closes every connection and refuses new ones, until `heal`."""
        self._run(self._shut())
        self._bind()  # so that nobody else is given the port

    def heal(self) -> None:
        self.fail_with = None
        self._loop.call_soon_threadsafe(self._released.set)
        if not self._server.is_serving():
            self._run(self._listen())

    # Sockets

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _bind(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", self._port))
        self._port = self._socket.getsockname()[1]

    async def _listen(self) -> None:
        self._server = await asyncio.start_server(self._serve, sock=self._socket, ssl=self._tls, backlog=4096)

    async def _shut(self) -> None:
        self._server.close()
        self._socket.close()
        for writer in self._writers:
            writer.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        self._writers.add(writer)
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while not writer.is_closing():
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
                headers = {
                    name.lower(): value.strip() for name, _, value in (x.partition(":") for x in lines)
                }
                method, path = first.split()[:2]
                await self._handle(method, path, headers, reader, writer)
                await writer.drain()
        self._writers.discard(writer)
        writer.close()

    async def _handle(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        if wire := _WIRES.get(path.partition("?")[0].rpartition("/")[2]):
            await self._generate(self._record(wire, path, headers, json.loads(body)), reader, writer)
        else:
            await _send(self._page(path, headers), writer)

    # Replies

    def _page(self, path: str, headers: dict[str, str]) -> Http:
        page = unquote(path.partition("?")[0]).rpartition("/v1")[2]
        if page == "/bill":
            return Http(200, {**asdict(self.bill()), "calls": None})
        if page == "/reset":
            self.reset()
            return Http(200, {})
        wire = "messages" if "anthropic-version" in headers else "chat"
        if reply := self.pages.get(page) or self._barred(wire, headers):
            return reply
        entries = {
            f"/models/{name}": {"id": name, "object": "model", "type": "model"} for name in self.models
        }
        if page == "/models":
            return Http(200, {"object": "list", "data": list(entries.values()), "has_more": False})
        return Http(200, entries[page]) if page in entries else self._error(wire, 404, "not_found")

    def _barred(self, wire: str, headers: dict[str, str]) -> Http | None:
        if self.fail_with:
            return self._error(wire, self.fail_with, "failing")
        if self.key is not None and api_key(headers) != self.key:
            return self._error(
                wire, 401, "invalid_api_key", f"Incorrect API key provided: {api_key(headers)}"
            )
        return None

    def _error(self, wire: str, status: int, code: str, message: str = "", param: str | None = None) -> Http:
        message = message or code.replace("_", " ")
        waits = status == 429 and code != "insufficient_quota" and self.retry_after is not None
        headers = {"retry-after": f"{self.retry_after:g}"} if waits else {}
        if wire == "messages":
            kind = _ANTHROPIC_ERRORS.get(status, "api_error")
            return Http(status, {"type": "error", "error": {"type": kind, "message": message}}, headers)
        return Http(
            status, {"error": {"message": message, "type": code, "param": param, "code": code}}, headers
        )

    def _record(self, wire: str, path: str, headers: dict[str, str], body: Json) -> Call:
        turns = body["input" if wire == "responses" else "messages"]
        model, prompt = body["model"], _text(turns if isinstance(turns, str) else turns[-1])
        self._seen[model, prompt] += 1
        call = Call(time.monotonic(), wire, path, headers, body, model, prompt, self._seen[model, prompt])
        if self.keep_log:
            self.log.append(call)
        return call

    def _rejection(self, call: Call) -> Http | None:
        wire, anthropic = call.wire, call.wire == "messages"
        if barred := self._barred(wire, call.headers):
            return barred
        if call.model not in self.models:
            return self._error(wire, 404, "model_not_found", f"The model `{call.model}` does not exist")
        if call.tagged("429") or 0 < self.max_inflight <= self._inflight:
            return self._error(wire, 429, "rate_limit_exceeded")
        if call.tagged("503"):
            return self._error(wire, 529 if anthropic else 503, "server_is_overloaded")
        if call.tagged("quota"):
            return self._error(wire, 402 if anthropic else 429, "insufficient_quota")
        if call.tagged("too-long"):
            return self._error(wire, 400, "context_length_exceeded", "prompt is too long")
        if call.tagged("400"):
            return self._error(wire, 400, "invalid_value", "messages.0: not valid", "messages[0]")
        if call.tagged("bad-param"):
            return self._error(wire, 400, "unsupported_parameter", "Unsupported parameter: 'temperature'")
        return None

    async def _generate(self, call: Call, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        reply = self._rejection(call) or (self.script(call) if self.script else None)
        if isinstance(reply, Http) and (300 <= reply.status < 500 or reply.status in (503, 529)):
            self._rejected += 1
            return await _send(reply, writer)
        call.billed = True
        self._billed[call.model, call.prompt] += 1
        self._total += 1
        self._inflight += 1
        self._peak = max(self._peak, self._inflight)
        try:
            if self._total > self._hold_after:
                await self._released.wait()
            if self.latency:
                await asyncio.sleep(self.latency)
            if isinstance(reply, Http):
                await _send(reply, writer)
            elif not await self._break(call, reader, writer):
                self._answered += 1
                answer = Answer(reply) if isinstance(reply, str) else reply or _answer(call)
                writer.write(render(call, answer, f"req_{self._total}").encode())
        finally:
            self._inflight -= 1

    async def _break(self, call: Call, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Plays the tag of a fault that is billed, if there is one."""
        if call.tagged("drop"):
            writer.close()
        elif call.tagged("hang"):
            await reader.read()  # until the client gives up
        elif call.tagged("trickle"):
            writer.write(Http(200, headers={"content-length": "1000000"}).encode())
            while not reader.at_eof():
                writer.write(b" ")
                await writer.drain()
                await asyncio.sleep(0.05)
        elif call.tagged("500") or call.tagged("504"):
            writer.write(self._error(call.wire, 500 if call.tagged("500") else 504, "server_error").encode())
        elif call.tagged("garbled"):
            writer.write(Http(200, b'{"id": "gen-1", "cho').encode())
        elif call.tagged("cut"):
            head, gap, body = render(call, _answer(call), "req_cut").encode().partition(b"\r\n\r\n")
            writer.write(head + gap + body[: len(body) // 3])
            writer.close()
        elif call.tagged("error-in-200"):
            error = self._error(call.wire, 529, "server_is_overloaded").body
            writer.write((stream([error]) if call.body.get("stream") else Http(200, error)).encode())
        else:
            return False
        return True


_WIRES = {"completions": "chat", "responses": "responses", "messages": "messages"}
_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


async def _send(reply: Http, writer: asyncio.StreamWriter) -> None:
    if reply.delay:
        await asyncio.sleep(reply.delay)
    writer.write(reply.encode())


def _text(node: Any) -> str:
    if isinstance(node, list):
        return "".join(map(_text, node))
    if isinstance(node, dict):
        return _text(node.get("text") or node.get("content") or node.get("output"))
    return node or ""


def _answer(call: Call) -> Answer:
    found = re.search(r"(\d+) \+ (\d+)", call.prompt)
    total = int(found[1]) + int(found[2]) if found else 0
    wrong = call.model == "wrong" or (call.model == "half" and total % 2 == 1) or call.tagged("wrong")
    if call.tagged("refuse"):
        return Answer("I can't help with that.", end="refusal")
    if call.tagged("filter"):
        return Answer(end="filter")
    if call.tagged("truncated"):
        return Answer(reasoning="Let me think", end="length")
    if call.tagged("echo-key"):
        return Answer(f"Your key is {call.key}.")
    if call.tagged("cached"):
        return Answer(str(total + wrong), tokens=(100, 20), cached=60)
    return Answer(str(total + wrong), tokens=None if call.tagged("no-usage") else (100, 10))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--latency", type=float, default=0.0, help="seconds per answer")
    parser.add_argument("--max-inflight", type=int, default=0, help="answer 429 above this")
    with Provider(**vars(parser.parse_args())) as provider, suppress(KeyboardInterrupt):
        provider.keep_log = False
        print(provider.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
