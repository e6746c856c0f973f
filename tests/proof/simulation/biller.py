"""The provider. It bills a request the moment it arrives, and no two of its answers are alike."""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace

from backoffice import Backoffice, error, step_of
from provider_formats import FORMATS, Answer, Http

from onceval.core.dispatch import Finding, Raw

PRICE = {"input": 1.0, "output": 2.0}
CALL_USD = 0.00012
WIRES = {"completions": "chat", "responses": "responses", "messages": "messages"}
UNBILLED = {
    "connect": lambda: Raw(0, meta={"detail": "refused"}, error="connect"),
    "429": lambda: Raw(429, b'{"error": {"code": "rate_limit_exceeded"}}', {"retry_after": "1"}),
    "503": lambda: Raw(503, b'{"error": {"code": "server_is_overloaded"}}'),
    "quota": lambda: Raw(429, b'{"error": {"type": "insufficient_quota"}}'),
    "401": lambda: Raw(401, b'{"error": {"code": "invalid_api_key"}}'),
}
BILLED = {
    "timeout": lambda: Raw(0, error="timeout"),
    "reset": lambda: Raw(0, error="lost"),
    "500": lambda: Raw(500, b'{"error": {"type": "server_error"}}'),
    "garbled": lambda: Raw(200, b'{"choi'),
}


class Biller:
    def __init__(self, random, point):
        self.random = random
        self.point = point  # called wherever the machine may crash
        self.fault_rate = 0.0
        self.remembers = False  # whether it can be asked what became of a request
        self.down_until = 0.0
        self.usd = 0.0
        self.by_prompt = Counter()  # by model, prompt and turn
        self.by_call = Counter()  # by the dispatch's id, less its attempt
        self.answers = {}
        self.faults = Counter()
        self.on_request = lambda name: None  # given a dispatch's id, or its id in a batch
        self.batched = set()  # the ids whose answers a batch's results hold
        self.office = Backoffice(self._item, random.shuffle)
        self.office.failure = self._validate

    async def fetch(self, method, url, headers, body, timeout, arrived=None, keep=True):
        down = asyncio.get_running_loop().time() < self.down_until
        if step := step_of(method, url):
            return UNBILLED["connect"]() if down else await self._errand(step, url, headers, body, arrived)
        if method == "GET":
            return UNBILLED["connect"]() if down else Raw(404)
        self.point("before send")
        wire, request = WIRES[url.rpartition("/")[2]], json.loads(body)
        dispatch = headers.get("x-client-request-id")  # Anthropic is not told
        if dispatch:
            self.on_request(dispatch)
        fault = "connect" if down else self._fault()
        if fault not in UNBILLED:
            document = self._answer(wire, request, CALL_USD)
            told = json.dumps(self.office.keep(request, document)).encode()
            if dispatch:
                self.by_call[dispatch.rpartition("-")[0]] += 1
                self.answers[dispatch] = json.dumps(document).encode()
        self.point("after send")
        await asyncio.sleep(self.random.uniform(0, 0.3))
        self.point("before reply")
        return (UNBILLED | BILLED)[fault]() if fault else Raw(200, told)

    async def _errand(self, step, url, headers, body, sink):
        """A request about files, batches, background responses or stored completions."""
        self.point(f"before {step}")
        fault = self._fault()
        if fault == "connect":
            return UNBILLED[fault]()
        try:
            data = b"".join([piece async for piece in body]) if body else b""
        except ConnectionAbortedError:
            return BILLED["reset"]()
        if fault in UNBILLED:
            return UNBILLED[fault]()
        self.office.looks = self.random.randint(0, 4)
        reply = self.office.handle(step, url, headers, data)
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.point(f"after {step}")
        await asyncio.sleep(self.random.uniform(0, 0.3))
        if sink:
            sink(data[: self.random.randint(0, len(data))] if fault else data)
            return BILLED["reset"]() if fault else Raw(200)
        return BILLED[fault]() if fault else Raw(reply.status, data)

    def _item(self, wire, request, name):
        self.on_request(name)
        fate = None
        if self.random.random() < self.fault_rate:
            fate = self.random.choices(["expired", "cancelled", "missing", "errored"], [3, 1, 1, 2])[0]
            self.faults[fate] += 1
        if fate in ("expired", "cancelled"):
            return fate
        if fate == "errored":
            return error(429, "rate_limit_error")
        document = self._answer(wire, request, CALL_USD / 2)
        if not fate:
            self.batched.add(name)
        return fate or Http(200, document)

    def _validate(self, lines):
        full = self.random.random() < self.fault_rate / 2
        return [{"code": "token_limit_exceeded", "message": "The queue is full."}] if full else None

    def _fault(self):
        if self.random.random() >= self.fault_rate:
            return None
        fault = self.random.choices([*UNBILLED, *BILLED], [3, 5, 5, 1, 1, 3, 3, 3, 3])[0]
        self.faults[fault] += 1
        if fault == "connect" and self.random.random() < 0.5:
            self.down_until = asyncio.get_running_loop().time() + self.random.choice([2, 30])
        return fault

    def _answer(self, wire, request, usd):
        model, turns = request["model"], request["input" if wire == "responses" else "messages"]
        prompt = turns[-1 if model == "judge" else 0]["content"]
        self.by_prompt[model, prompt, len(turns)] += 1
        self.usd += usd
        serial = self.by_prompt.total()
        if model == "judge":
            verdict = self.random.choice(["pass", "pass", "fail", "hmm"])
            text = json.dumps({"reasoning": f"#{serial}", "verdict": verdict})
        else:
            right = self.random.random() < 0.7
            text = f"#{serial} {'x' * self.random.choice([0, 0, 1200])} {prompt.split()[-1] if right else 'wrong'}"
        return FORMATS[wire][0](SimpleNamespace(model=model), Answer(text))

    async def reconcile(self, request, line):
        """Truthful, when it says anything at all."""
        dispatch = line.id
        self.point("reconcile")
        if not self.remembers or self.random.random() < 0.4:
            return Finding.AMBIGUOUS, None
        if dispatch in self.answers:
            return Finding.TERMINAL, Raw(200, self.answers[dispatch])
        return self.random.choice([Finding.NOT_DISPATCHED, Finding.RESUMABLE]), None
