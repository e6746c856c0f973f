"""The http target, against a small service that keeps what it was sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

import pytest

NASTY = 'a/../b?x=1&y="2"#é {{ 7 * 7 }} ${HOME} %2F'
TOKEN = "tok-1234567890-abcdef"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.seen.append((self.command, self.path, self.headers, body))
        status, reply = self.server.script(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.script = [], lambda body: (200, "ok")
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def target(http, **options):
    return {"http": http, "version": 1, **options}


def test_data_stays_data(project, service):
    url, form = service.url, {"Content-Type": "application/x-www-form-urlencoded"}
    project.env["MY_TOKEN"] = TOKEN
    targets = [
        f"{url}/bare",
        {"url": url + "/get/{{ input }}?q={{ input }}", "method": "get"},
        {
            "url": f"{url}/typed",
            "body": {"n": "{{ n }}", "api_key": "${MY_TOKEN}"},
            "headers": {"X-N": "{{ n }}"},
        },
        {"url": f"{url}/json", "body": '{"q": "Q: {{ input }}"}'},
        {"url": f"{url}/form", "body": {"q": "{{ input }}"}, "headers": form},
        {"url": f"{url}/form2", "body": "q={{ input }}", "headers": form},
        {"url": f"{url}/text", "body": "{{ input }}", "method": "PUT"},
    ]
    project.eval([{"input": NASTY, "n": 3, "expected": "ok"}], targets=list(map(target, targets)))
    assert project.counts("run") == {"passed": 7}
    seen = {path.split("/")[1]: (method, path, headers, body) for method, path, headers, body in service.seen}
    path, query = seen["get"][1].split("?", 1)
    assert (seen["get"][0], [unquote(step) for step in path.split("/")]) == ("GET", ["", "get", NASTY])
    assert parse_qs(query) == parse_qs(seen["form"][3]) == parse_qs(seen["form2"][3]) == {"q": [NASTY]}
    assert json.loads(seen["bare"][3]) == {"input": NASTY}
    assert json.loads(seen["typed"][3]) == {"n": 3, "api_key": TOKEN} and seen["typed"][2]["x-n"] == "3"
    assert json.loads(seen["json"][3]) == {"q": f"Q: {NASTY}"}
    assert (seen["text"][0], seen["text"][3]) == ("PUT", NASTY)
    assert seen["bare"][2]["idempotency-key"] == project.export()[0]["attempts"][0]["id"]
    project.env["MY_TOKEN"] = TOKEN + "2"
    project("run")
    assert len(service.seen) == 7


def test_mistakes_send_nothing(project, service):
    targets = [
        {"http": service.url},
        target({"url": "http://{{ input }}/"}),
        target({"url": service.url, "body": {"q": "fixed"}}),
        target({"url": service.url + "/{{ input }}/x"}),
        target({"url": service.url, "headers": {"X-A": "{{ head }}"}}),
    ]
    project.eval([{"input": "..", "head": "a\r\nX-B: b", "expected": "ok"}], targets=targets)
    told = project("run", code=2).stderr
    for words in "state a `version`", "host in `url`", "uses no column", "URL's path", "line break":
        assert words in told
    assert not service.seen


def test_replies_faults_and_identity(project, service):
    call = {"function": {"name": "find", "arguments": '{"id": 1}'}}
    good = {"answer": {"text": f"ok {TOKEN}"}, "calls": [call], "usd": 0.5}
    replies = {
        "good": [(200, "\ufeff" + json.dumps(good))],
        "busy": [(503, ""), (200, good)],
        "shape": [(200, "<html>")],
        "bad": [(422, "")],
        "broken": [(500, "")],
    }
    service.script = lambda body: replies[json.loads(body)["input"]].pop(0)
    http = {"url": service.url, "output": "answer.text", "tool_calls": "calls", "cost": "usd"}
    http["headers"] = {"Authorization": f"Bearer {TOKEN}"}
    graders = [{"contains": "ok"}, {"tool_called": "find", "arguments": {"id": 1}}]
    project.eval([{"input": name} for name in replies], targets=[target(http)], graders=graders)
    project("run", code=3)
    rows = project.export()
    assert [row["result"] for row in rows] == ["passed", "passed", "failed", "blocked", "in_doubt"]
    assert (rows[0]["output"], rows[0]["cost_usd"], rows[2]["code"]) == ("ok [secret]", 0.5, "no_output")
    same = http | {"cost": None, "headers": {"Authorization": "Bearer another-1234567"}}
    project.eval(targets=[target(same, timeout=5, price=1)])
    assert project.json("plan")["to_run"] == 0
    project.eval(targets=[target(same, version=2)])
    assert project.json("plan")["to_run"] == 5


def test_a_service_that_is_down_is_found_before_the_run(project, provider):
    provider.refuse()
    project.eval([{"input": "q", "expected": "a"}], targets=[target(provider.url)])
    assert "cannot connect" in project("run", code=2).stderr
