"""A stand-in job service. Every POST is a deployment, even of a job that it has seen: it counts them."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

deployments: list[dict] = []
jobs: dict[str, str] = {}  # "open" or "withdrawn"


class Service(BaseHTTPRequestHandler):
    def do_PUT(self) -> None:
        jobs[self.path] = "open"
        self.reply({})

    def do_POST(self) -> None:
        page = self.rfile.read(int(self.headers["content-length"])).decode()
        if jobs.get(self.path) != "open":
            return self.send_error(409)
        deployments.append({"job": self.path, "output": f"deployed: {page.strip()}"})
        return self.reply(deployments[-1])

    def do_DELETE(self) -> None:
        """Refuses the job from now on, and says what became of it."""
        if self.path in jobs:
            jobs[self.path] = "withdrawn"
        self.do_GET()

    def do_GET(self) -> None:
        done = [deployment for deployment in deployments if self.path in ("/", deployment["job"])]
        self.reply({"known": self.path in jobs, "deployments": done})

    def reply(self, document: dict) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8750), Service)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
