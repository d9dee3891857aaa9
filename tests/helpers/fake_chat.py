"""A local fake of an OpenAI-compatible chat completions server."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ChatServer(ThreadingHTTPServer):
    """`respond` maps a request body to a list of choices, or to a status code and a response body."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.authorizations, self.respond = [], set(), make_choices


class ChatHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorizations.add(self.headers["Authorization"])
        response = self.server.respond(request)
        status, body = (200, {"choices": response}) if isinstance(response, list) else response
        content = json.dumps(body).encode()
        with suppress(ConnectionError):  # the client was killed
            self.send_response(status)
            for name, value in {"Content-Length": len(content), "Retry-After-Ms": 1}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)


def get_prompt(request):
    return request["messages"][0]["content"]


def make_choice(content, finish_reason="stop"):
    return {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}


def make_choices(request):
    """Return `n` choices that depend only on the request. As in vLLM, each one's index is added to the seed."""
    last_word = get_prompt(request).split()[-1]
    if request["temperature"] == 0:
        return [make_choice(f"Greedy {last_word}")]
    return [make_choice(f"Sample {request.get('seed', 0) + i} {last_word}") for i in range(request.get("n", 1))]


def make_error(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} seconds."
        time.sleep(0.01)


@contextmanager
def serve_fake_chat():
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
