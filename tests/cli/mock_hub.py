"""A Hugging Face hub on 127.0.0.1, which serves folders and can be told to misbehave."""

import hashlib
import json
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
PAGE = 7  # files in a page of a listing


class Seen(NamedTuple):
    path: str  # of a file, or "api"
    token: str | None
    range: str | None


def entry_of(path, data):
    entry = {"type": "file", "path": path, "size": len(data)}
    if path.endswith((".json", ".md")):
        return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}
    return entry | {"oid": "1" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers=None, body=b"", sent=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        is_api = url.path.startswith("/api/models/")
        owner, name, verb, revision, *rest = unquote(url.path).removeprefix("/api/models").split("/")[1:]
        repository, path = f"{owner}/{name}", "api" if is_api else "/".join(rest)
        hub.seen.append(Seen(path, self.headers["Authorization"], self.headers["Range"]))
        fault = hub.faults[path].pop(0) if hub.faults[path] else None
        if isinstance(fault, tuple):
            self.answer(*fault)
        elif (self.headers["Authorization"] or "").removeprefix("Bearer ") in hub.expired:
            self.answer(401, {"X-Error-Message": 'User Access Token "laptop" is expired'})
        elif repository not in hub.files:
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", hub.commit):
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif verb == "revision":
            self.answer(200, {}, json.dumps({"sha": hub.commit}).encode())
        elif verb == "tree":
            start = int(parse_qs(url.query).get("cursor", [0])[0])
            entries = list(hub.entries[repository].values())
            link = {"Link": f'<{hub.url}{url.path}?cursor={start + PAGE}>; rel="next"'}
            self.answer(200, link if entries[start + PAGE :] else {}, json.dumps(entries[start:][:PAGE]).encode())
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif hub.storage and "lfs" in hub.entries[repository][path]:
            self.answer(302, {"Location": hub.storage.url + url.path}, b"Found")
        else:
            self.send_file(hub.files[repository][path], fault)

    def send_file(self, data, fault):
        status, headers = 200, {}
        if self.headers["Range"] and self.server.has_ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            first = int(first)
            last = min(int(last or len(data)), len(data) - 1, first + self.server.longest_range - 1)
            status, headers = 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            data = data[first : last + 1]
        if fault == "damage":
            data = data[:-1] + bytes([data[-1] ^ 1])
        self.answer(status, headers, data, len(data) // 2 if fault in ("cut", "hang") else None)
        if fault == "hang":
            self.server.released.wait(60)


class MockHub(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commit = COMMIT
        self.files, self.entries = defaultdict(dict), defaultdict(dict)
        self.seen = []
        # For the next requests of a path: "cut", "hang", "damage", or the arguments of an answer.
        self.faults = defaultdict(list)
        self.released = threading.Event()  # ends a hang
        self.has_ranges = True
        self.longest_range = 10**12  # it answers a longer one in part
        self.expired = set()  # tokens
        self.token = None  # that opens the gate, if there is one
        self.storage = None  # another hub, which large files are redirected to
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def put(self, repository, path, data):
        self.files[repository][path] = data
        self.entries[repository][path] = entry_of(path, data)

    def put_folder(self, repository, folder, under=""):
        for file in sorted(Path(folder).rglob("*")):
            if file.is_file():
                self.put(repository, under + file.relative_to(folder).as_posix(), file.read_bytes())

    def fetched(self):
        return {seen.path for seen in self.seen} - {"api"}

    def ranges_of(self, path):
        return [seen.range for seen in self.seen if seen.path == path]
