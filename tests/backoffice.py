"""What the vendors keep for a client: files, batches, background responses and stored completions.

It has no sockets, so that the loopback server and the simulation can both stand on it. Work is done, and
billed, when it is ordered. It shows as running for the next `looks` times that it is asked about.
"""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from provider_formats import Http, Json

# Given a wire, a request and its id: a reply, or "expired", "cancelled", "missing" or "status-0".
Generate = Callable[[str, Json, str], Http | str]

STEPS = {
    ("POST", r"/files"): "upload",
    ("POST", r"(/messages)?/batches"): "create",
    ("GET", r"(/messages)?/batches"): "list",
    ("GET", r"(/messages)?/batches/([^/]+)"): "poll",
    ("GET", r"/files/[^/]+/content|/messages/batches/[^/]+/results"): "download",
    ("GET", r"/responses/[^/]+"): "retrieve",
    ("GET", r"/chat/completions"): "search",
}


def step_of(method: str, url: str) -> str | None:
    path = urlsplit(url).path.rpartition("/v1")[2]
    return next((step for (m, rule), step in STEPS.items() if m == method and re.fullmatch(rule, path)), None)


def error(status: int, code: str, message: str = "") -> Http:
    return Http(status, {"type": "error", "error": {"type": code, "code": code, "message": message or code}})


@dataclass
class Job:
    running: Json
    ended: Json
    looks: int
    size: int = 1


class Backoffice:
    def __init__(self, generate: Generate, shuffle: Callable[[list[Json]], None] = list.reverse) -> None:
        self.generate, self.shuffle = generate, shuffle
        self.url = "http://127.0.0.1/v1"
        self.looks = 1
        self.held = False  # nothing ends
        self.hidden = False  # nothing is listed
        self.page = 100
        self.failure: Callable[[list[Json]], list[Json] | None] = lambda lines: None  # of OpenAI's validation
        self.files: dict[str, bytes] = {}
        self.batches: dict[str, Job] = {}
        self.responses: dict[str, Job] = {}
        self.stored: list[Json] = []

    def handle(self, step: str, url: str, headers: dict[str, str], body: bytes) -> Http:
        parts = urlsplit(url)
        path, query = parts.path.rpartition("/v1")[2].split("/"), dict(parse_qsl(parts.query))
        anthropic = path[1] == "messages"
        try:
            match step:
                case "upload":
                    return self._upload(headers["content-type"], body)
                case "create":
                    return (self.create_anthropic if anthropic else self._create_openai)(json.loads(body))
                case "list":
                    return self._list("msgbatch" if anthropic else "batch", query)
                case "poll" | "retrieve":
                    return Http(200, self._look((self.batches | self.responses)[path[-1]]))
                case "download":
                    return Http(200, self.files[path[-2]], {"content-type": "application/binary"})
        except KeyError:
            return error(404, "not_found_error")
        wanted = {key[9:-1]: value for key, value in query.items() if key.startswith("metadata[")}
        found = [each for each in self.stored if wanted.items() <= each["metadata"].items()]
        return _page([] if self.hidden else found, False)

    def keep(self, request: Json, document: Json) -> Json:
        """Takes the answer to a direct call. Gives what the client is told at once."""
        if request.get("background"):
            ended = document | {"id": f"resp_{len(self.responses) + 1}", "background": True}
            running = ended | {"status": "queued", "output": [], "usage": None, "error": None}
            self.responses[ended["id"]] = Job(running, ended, self.looks)
            return running
        if request.get("store"):
            self.stored.append(document | {"metadata": request.get("metadata") or {}})
        return document

    def _look(self, job: Job) -> Json:
        job.looks -= 1
        return job.running if self.held or job.looks >= 0 else job.ended

    def _list(self, kind: str, query: dict[str, str]) -> Http:
        names = [] if self.hidden else [name for name in reversed(self.batches) if name.startswith(kind)]
        after = query.get("after") or query.get("after_id")
        names = names[names.index(after) + 1 :] if after else names
        limit = min(int(query.get("limit", 20)), self.page)
        return _page([self._look(self.batches[name]) for name in names[:limit]], len(names) > limit)

    def _file(self, lines: list[Json], name: str = "") -> str | None:
        if not lines:
            return None
        self.shuffle(lines)
        name = name or f"file-{len(self.files) + 1}"
        self.files[name] = b"".join(json.dumps(line).encode() + b"\n" for line in lines)
        return name

    def _upload(self, kind: str, body: bytes) -> Http:
        fields = {}
        for part in body.split(b"--" + kind.partition("boundary=")[2].encode())[1:-1]:
            head, _, content = part.partition(b"\r\n\r\n")
            fields[head.split(b' name="')[1].partition(b'"')[0]] = content.removesuffix(b"\r\n")
        if fields[b"purpose"] != b"batch":
            return error(400, "invalid_request_error", "purpose")
        self.files[name := f"file-{len(self.files) + 1}"] = fields[b"file"]
        file = {"id": name, "object": "file", "bytes": len(fields[b"file"]), "created_at": int(time.time())}
        return Http(200, file | {"filename": "batch.jsonl", "purpose": "batch", "status": "processed"})

    def _create_openai(self, order: Json) -> Http:
        lines = [json.loads(line) for line in self.files[order["input_file_id"]].splitlines()]
        fitting = all((line["method"], line["url"]) == ("POST", order["endpoint"]) for line in lines)
        if not (fitting and order["completion_window"] == "24h" and _sound(lines, "body")):
            return error(400, "invalid_request_error")
        wire = "responses" if order["endpoint"] == "/v1/responses" else "chat"
        errors, status = self.failure(lines), "completed"
        good: list[Json] = []
        bad: list[Json] = []
        for line in [] if errors else lines:
            reply = self.generate(wire, line["body"], line["custom_id"])
            result = {"id": "batch_req_1", "custom_id": line["custom_id"], "response": None, "error": None}
            if isinstance(reply, Http):
                response = {"status_code": reply.status, "request_id": "req_1", "body": reply.body}
                (good if reply.status == 200 else bad).append(result | {"response": response})
            elif reply == "status-0":
                bad.append(result | {"response": {"status_code": 0, "request_id": "", "body": {}}})
            elif reply != "missing":
                status = reply
                bad.append(result | {"error": {"code": f"batch_{reply}", "message": "It was not run."}})
        name = f"batch_{len(self.batches) + 1}"
        running = {"id": name, "object": "batch", "created_at": int(time.time()), "status": "in_progress"}
        running |= order | {"request_counts": {"total": len(lines), "completed": 0, "failed": 0}}
        ended = running | {
            "status": "failed" if errors else status,
            "errors": errors and {"object": "list", "data": errors},
            "output_file_id": self._file(good),
            "error_file_id": self._file(bad),
            "request_counts": {"total": len(lines), "completed": len(good), "failed": len(bad)},
        }
        self.batches[name] = Job(running, ended, self.looks, len(lines))
        return Http(200, running | {"status": "validating"})

    def create_anthropic(self, order: Json) -> Http:
        requests, results = order["requests"], []
        if not _sound(requests, "params"):
            return error(400, "invalid_request_error")
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        ended_counts = dict(counts)
        for request in requests:
            reply = self.generate("messages", request["params"], request["custom_id"])
            result: Json = {
                "type": {"cancelled": "canceled", "expired": "expired"}.get(str(reply), "succeeded")
            }
            if isinstance(reply, Http) and reply.status == 200:
                result["message"] = reply.body
            elif isinstance(reply, Http):
                result = {"type": "errored", "error": reply.body}
            ended_counts[result["type"]] += 1
            if reply != "missing":
                results.append({"custom_id": request["custom_id"], "result": result})
        name, now = f"msgbatch_{len(self.batches) + 1}", datetime.now(UTC).isoformat().replace("+00:00", "Z")
        self.files[name] = b""
        self._file(results, name)
        running = {
            "id": name,
            "type": "message_batch",
            "created_at": now,
            "expires_at": now,
            "results_url": None,
        }
        running |= {
            "processing_status": "in_progress",
            "request_counts": counts | {"processing": len(requests)},
        }
        ended = running | {"processing_status": "ended", "ended_at": now, "request_counts": ended_counts}
        ended["results_url"] = f"{self.url}/messages/batches/{name}/results"
        self.batches[name] = Job(running, ended, self.looks, len(requests))
        return Http(200, running)


def _sound(entries: list[Json], key: str) -> bool:
    names = {entry["custom_id"] for entry in entries}
    valid = all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    return valid and len(names) == len(entries) > 0 and not any("stream" in entry[key] for entry in entries)


def _page(data: list[Json], more: bool) -> Http:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return Http(200, {"object": "list", "data": data, "has_more": more, "first_id": first, "last_id": last})
