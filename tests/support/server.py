"""A real `dhd serve` in a thread, and a client for it."""

import json
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from dhd.serve.app import create_server
from dhd.serve.guard import Access
from dhd.serve.workspace import Workspace

TOKEN = "t" * 32


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/"

    def send(self, path, body=None, headers=None):
        """The response, with its content as `body`. A dict is posted as JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"} | (
            headers or {}
        )
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.body = response.read()
        return response

    def json(self, path, body=None, headers=None, status=200):
        response = self.send(path, body, headers)
        assert response.status == status, (path[:200], response.body[:500])
        return json.loads(response.body)

    def label(self, row, pair, start=None, end=None, was=None, status=200):
        """Label a span, in place of the label `was`. Returns the save, or the refusal."""
        edit = dict(zip(("condition", "object"), pair.split(" ", 1), strict=True))
        edit |= {"row": row, "start": start, "end": end} | _identity(was)
        return self.json("/page/labels", {"edits": [edit]}, status=status)

    def label_at(self, row, start=None, end=None):
        spans = [{"row": row, "start": start, "end": end}]
        return self.json("/page/labels/of", {"spans": spans})[0][0]

    def correct(self, row, pair, start=None, end=None):
        return self.label(row, pair, start, end, self.label_at(row, start, end))

    def remove(self, label, status=200):
        return self.json("/page/labels/remove", {"labels": [_identity(label)]}, status=status)

    def undo(self, save, status=200):
        return self.json("/page/labels/undo", {"name": save["name"]}, status=status)


def _identity(label):
    return {"id": label["id"], "version": label["version"]} if label else {}


@contextmanager
def running(server, listener, run=None):
    thread = threading.Thread(target=run or server.run, args=([listener],))
    client = Client(listener.getsockname()[1])
    thread.start()
    try:
        yield client
    finally:
        server.should_exit = server.force_exit = True
        thread.join()


@contextmanager
def serving(source, port=0, device="cpu", **options):
    work = Workspace(Path(source), device=device, **options)
    with (
        socket.create_server(("127.0.0.1", port)) as listener,
        running(create_server(work, Access(TOKEN, ["127.0.0.1"]), listener), listener) as client,
    ):
        yield client
