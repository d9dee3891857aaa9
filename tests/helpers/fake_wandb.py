"""A fake W&B server on localhost that accepts run uploads and records the requests."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        response = {}
        if self.path.endswith("/file_stream"):
            self.server.history += json.loads(body).get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        elif self.path == "/graphql":
            response = {"data": self.resolve_query(**json.loads(body))}
        content = json.dumps(response).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def resolve_query(self, query, variables=None, **_):
        self.server.queries.append(query)
        if "upsertBucket" in query:
            project = {"name": "sumpick", "entity": {"name": "lab"}}
            return {"upsertBucket": {"bucket": {"id": "1", "name": variables["name"], "project": project}}}
        if "createArtifact(" in query:  # a Table is an artifact; COMMITTED makes the client skip the upload
            return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": {}}}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {
            "viewer": {"id": "1", "entity": "lab", "username": "lab", "flags": "{}"},
            "serverInfo": {"features": []},
        }


@contextmanager
def serve_fake_wandb():
    """Yield a running server. Its `variables` are the client's environment variables, with a dummy API key."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.history, server.queries = [], []
        url = f"http://127.0.0.1:{server.server_port}"
        server.variables = {"WANDB_BASE_URL": url, "WANDB_API_KEY": "0" * 40, "NO_PROXY": "127.0.0.1"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
