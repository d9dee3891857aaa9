"""A local fake of the Hugging Face hub's HTTP API, sufficient to upload and download a model."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.private, self.gated = {}, {}, set()
        self.requests, self.is_reachable = [], True
        self.url = f"http://127.0.0.1:{self.server_port}"

    def add_repository(self, name, directory):
        self.private[name] = False
        self.files[name] = {
            p.relative_to(directory).as_posix(): p.read_bytes() for p in directory.rglob("*") if p.is_file()
        }

    def get_commit(self, name):
        return hashlib.sha1(repr(sorted(self.files[name].items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, parts = self.server, unquote(urlparse(self.path).path).strip("/").split("/")
        hub.requests.append(self.path)
        if not hub.is_reachable:
            return None  # closes the connection without a response
        is_api = parts[0] == "api"
        name, rest = ("/".join(parts[2:4]), parts[4:]) if is_api else ("/".join(parts[:2]), parts[2:])
        if name not in hub.files:
            return self.send_body({}, 404, X_Error_Code="RepoNotFound")
        if name in hub.gated and not is_api:
            return self.send_body({}, 401, X_Error_Code="GatedRepo")
        files, commit = hub.files[name], hub.get_commit(name)
        if is_api and rest[:1] == ["tree"]:
            paths = [path for path in files if path.startswith("/".join(rest[2:]))]
            return self.send_body(
                [{"type": "file", "path": p, "size": len(files[p]), "oid": compute_object_id(files[p])} for p in paths]
            )
        if is_api:
            return self.send_body(
                {
                    "id": name,
                    "sha": commit,
                    "private": hub.private.get(name),
                    "siblings": [{"rfilename": path} for path in files],
                }
            )
        if (content := files.get("/".join(rest[2:]))) is None:
            return self.send_body({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.send_body(content, X_Repo_Commit=commit, ETag=f'"{compute_object_id(content)}"')

    do_HEAD = do_GET

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append(self.path)
        name = "/".join(self.path.split("/")[3:5])
        if self.path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            hub.files.setdefault(name, {})
            hub.private.setdefault(name, request.get("private") or request.get("visibility") == "private")
            self.send_body({"url": f"{hub.url}/{name}"})
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self.send_body(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    hub.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del hub.files[name][line["value"]["path"]]
            self.send_body(
                {"commitOid": hub.get_commit(name), "commitUrl": f"{hub.url}/{name}/commit/{hub.get_commit(name)}"}
            )
        else:
            self.send_body({})


def compute_object_id(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def serve_fake_hub(monkeypatch, cache):
    """Serve a fake hub, and point the client in this process and its children at it, without a token."""
    from huggingface_hub import constants, hf_api

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        for name, value in (settings | {"NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "0"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it caches the first endpoint
        yield hub
        hub.shutdown()
