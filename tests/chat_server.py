"""A local server that speaks chat completions, and misbehaves on request."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPORT = {
    "findings": ["sinus rhythm"],
    "impression": "Normal ECG.",
    "evidence": [{"lead": "II", "feature": "P waves", "rationale": "upright"}],
    "consistency": "agrees",
    "confidence": "high",
    "recommendations": [],
}


def text_of(body):
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


@contextlib.contextmanager
def chat_server(reply=text_of, faults=()):
    """`faults` are met by the first requests in turn: a status, "garbage", "empty", "slow" or None."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                server.seen.append(
                    {"path": self.path, "key": self.headers["Authorization"], "body": body, "at": time.monotonic()}
                )
                fault = server.faults.pop(0) if server.faults else None
                server.open += 1
                server.most_open = max(server.most_open, server.open)
            time.sleep(0.6 if fault == "slow" else 0.01)
            content = json.dumps({"choices": [{"message": {"content": reply(body)}}]})
            status = fault if isinstance(fault, int) else 200
            content = content if status == 200 else f"bad key {self.headers['Authorization']}"
            content = {"garbage": "<html>", "empty": "{}"}.get(fault, content)
            with lock:
                server.open -= 1
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Retry-After", server.retry_after)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(content.encode())

        def log_message(self, *arguments):
            pass

    lock, server = threading.Lock(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.faults, server.open, server.most_open, server.retry_after = [], list(faults), 0, 0, "0"
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
