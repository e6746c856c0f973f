"""What the relay adds to a call: one client, in turns straight to the provider and through the relay."""

import json
import tempfile
from pathlib import Path

from measure import ONCEVAL, ROOT, measure, provider

CLIENT = """
import http.client, json, statistics, time
from urllib.parse import urlsplit

def answer(job, ctx):
    connections = [http.client.HTTPConnection(urlsplit(url).netloc) for url in (job["url"], ctx.base_url)]
    times, messages = ([], []), []
    for turn in range(200):
        messages = [*(messages if job["grows"] else []), {"role": "user", "content": f"{turn} + 1 " + "word " * 200}]
        body = json.dumps({"model": ctx.model, "messages": messages, "stream": job["stream"]}).encode()
        for connection, taken in zip(connections, times):
            start = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, {"authorization": f"Bearer {ctx.api_key}"})
            response = connection.getresponse()
            assert response.read() and response.status == 200
            taken.append(time.perf_counter() - start)
        messages.append({"role": "assistant", "content": str(turn + 1)})
    return [1000 * statistics.median(taken) for taken in times]
"""
JOBS = {"1 KB": (False, False), "1 KB, streamed": (False, True), "growing to 200 KB": (True, False)}


def main() -> None:
    with provider() as url, tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench") as name:
        folder = Path(name)
        (folder / "client.py").write_text(CLIENT)
        rows = [
            {"id": id, "input": {"url": url, "grows": grows, "stream": stream}}
            for id, (grows, stream) in JOBS.items()
        ]
        target = {
            "python": "client.py:answer",
            "model": "openai/right",
            "base_url": url,
            "price": {"input": 1, "output": 2},
        }
        (folder / "eval.json").write_text(
            json.dumps({"dataset": rows, "targets": [target], "graders": ["json"]})
        )
        measure([ONCEVAL, "run", "eval.json", "-c", "1"], folder)
        print("| Request | Direct | Through the relay | Added |\n|---|---|---|---|")
        for line in measure([ONCEVAL, "export", "eval.json"], folder).output.splitlines():
            row = json.loads(line)
            direct, relayed = row["output"]
            print(f"| {row['sample']} | {direct:.2f} ms | {relayed:.2f} ms | {relayed - direct:.2f} ms |")


if __name__ == "__main__":
    main()
