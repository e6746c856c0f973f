"""The provider. It bills a request the moment it arrives, and no two of its answers are alike."""

import asyncio
import json
from collections import Counter

from onceval.core.dispatch import Finding, Raw

PRICE = {"input": 1.0, "output": 2.0}
CALL_USD = 0.00012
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
        self.by_prompt = Counter()
        self.by_call = Counter()  # by the dispatch's id, less its attempt
        self.answers = {}
        self.faults = Counter()
        self.on_request = None

    async def fetch(self, method, url, headers, body, timeout, arrived=None):
        down = asyncio.get_running_loop().time() < self.down_until
        if method == "GET":
            return UNBILLED["connect"]() if down else Raw(404)
        self.point("before send")
        dispatch, request = headers["x-client-request-id"], json.loads(body)
        if self.on_request:
            self.on_request(dispatch)
        fault = "connect" if down else self._fault()
        if fault not in UNBILLED:
            self.by_prompt[request["model"], request["messages"][-1]["content"]] += 1
            self.by_call[dispatch.rpartition("-")[0]] += 1
            self.answers[dispatch] = self._answer(request)
        self.point("after send")
        await asyncio.sleep(self.random.uniform(0, 0.3))
        self.point("before reply")
        return (UNBILLED | BILLED)[fault]() if fault else Raw(200, self.answers[dispatch])

    def _fault(self):
        if self.random.random() >= self.fault_rate:
            return None
        fault = self.random.choices([*UNBILLED, *BILLED], [3, 5, 5, 1, 1, 3, 3, 3, 3])[0]
        self.faults[fault] += 1
        if fault == "connect" and self.random.random() < 0.5:
            self.down_until = asyncio.get_running_loop().time() + self.random.choice([2, 30])
        return fault

    def _answer(self, request):
        serial, prompt = self.by_prompt.total(), request["messages"][-1]["content"]
        if request["model"] == "judge":
            verdict = self.random.choice(["pass", "pass", "fail", "hmm"])
            text = json.dumps({"reasoning": f"#{serial}", "verdict": verdict})
        else:
            right = self.random.random() < 0.7
            text = f"#{serial} {'x' * self.random.choice([0, 0, 1200])} {prompt.split()[-1] if right else 'wrong'}"
        choice = {"message": {"content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return json.dumps({"model": request["model"], "choices": [choice], "usage": usage}).encode()

    async def reconcile(self, request, line):
        """Truthful, when it says anything at all."""
        dispatch = line.id
        self.point("reconcile")
        if not self.remembers or self.random.random() < 0.4:
            return Finding.AMBIGUOUS, None
        if dispatch in self.answers:
            return Finding.TERMINAL, Raw(200, self.answers[dispatch])
        return self.random.choice([Finding.NOT_DISPATCHED, Finding.RESUMABLE]), None
