"""A Hugging Face hub on loopback, with the calls that loading a model makes."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import set_client_factory
from huggingface_hub.utils._http import default_client_factory

_FILE = r"/(?P<repository>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)"
_API = r"/api/models/(?P<repository>[^/]+/[^/]+)(/(?P<call>\w+)/(?P<revision>[^/]+)(?P<under>.*))?"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.requests = {}, []
        self.is_silent, self.stopped = False, threading.Event()

    def push(self, repository, folder):
        """Make the folder's files the newest commit, and return its name."""
        paths = filter(lambda path: path.is_file(), sorted(folder.rglob("*")))
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commits = self.repositories.setdefault(repository, {})
        commit = hashlib.sha1(b"".join([*files.values(), bytes(len(commits))])).hexdigest()
        commits[commit] = files
        return commit


@contextmanager
def running_hub():
    """Within it, every request of huggingface_hub goes to the `Hub` that it yields."""

    def redirect(request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=hub.server_port)

    def new_client():
        hooks = default_client_factory().event_hooks
        hooks["request"].append(redirect)
        return type(default_client_factory())(event_hooks=hooks, timeout=5, trust_env=False)

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        set_client_factory(new_client)
        try:
            yield hub
        finally:
            set_client_factory(default_client_factory)
            hub.stopped.set()
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.is_silent:  # as behind a firewall that drops packets
            self.server.stopped.wait()
            return
        status, headers, body = self._answer(unquote(urlsplit(self.path).path))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def _answer(self, path):
        match = re.fullmatch(_FILE, path) or re.fullmatch(_API, path)
        if not (commits := match and self.server.repositories.get(match["repository"])):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        commit = [*commits][-1] if match["revision"] in (None, "main") else match["revision"]
        if commit not in commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files, asked, headers = commits[commit], match.groupdict(), {"X-Repo-Commit": commit}
        if asked.get("file") in files:
            return 200, headers | {"ETag": _etag(files[asked["file"]])}, files[asked["file"]]
        if "file" in asked or asked["under"]:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        listed = [
            {"type": "file", "path": name, "rfilename": name, "size": len(data), "oid": _etag(data)}
            for name, data in files.items()
        ]
        about = {"id": asked["repository"], "sha": commit, "siblings": listed}
        return 200, headers, json.dumps(listed if asked["call"] == "tree" else about).encode()

    def log_message(self, *_):
        pass


def _etag(data):
    return hashlib.sha1(data).hexdigest()
