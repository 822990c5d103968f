"""As much of the Hub's HTTP interface as its client needs to push and pull, with injectable failures."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

LFS_SUFFIXES = (".safetensors", ".onnx")


class FakeRepo:
    def __init__(self, private=True, files=None):
        self.private, self.commits = private, {}
        self.add_commit({".gitattributes": b"", **(files or {})})

    def add_commit(self, files):
        self.main = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.files = self.commits[self.main] = files


@dataclass
class Failure:
    """The response to the next `count` requests whose method and path match `pattern`."""

    pattern: str
    status: int
    message: str = "failed"
    headers: dict = field(default_factory=dict)
    count: int = 1000


class FakeHub(BaseHTTPRequestHandler):
    """The server needs `repos` (repo id to FakeRepo), `lfs_objects` (SHA-256 to bytes) and `failures`."""

    def log_message(self, *arguments):
        pass

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {unquote(urlsplit(self.path).path)}"
        for failure in self.server.failures:
            if failure.count and re.search(failure.pattern, request):
                failure.count -= 1
                headers = {"X-Error-Message": failure.message, "Retry-After": 0, **failure.headers}
                return self.send_body({"error": failure.message}, failure.status, headers)
        routes = {
            r"POST /api/repos/create": self.create_repo,
            r"POST /api/validate-yaml": lambda: self.send_body({}),
            r"POST /api/models/.+/preupload/main": self.choose_upload_modes,
            r"POST /.+\.git/info/lfs/objects/batch": self.list_lfs_actions,
            r"PUT /lfs/\w+": self.store_lfs_object,
            r"POST /api/models/(.+)/commit/main": self.create_commit,
            r"(?:GET|HEAD) (?:/api/models)?/(.+?)/(?:revision|resolve)/([^/]+)/?(.*)": self.read_repo,
        }
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, request):
                return handler(*match.groups())
        self.send_body({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def send_body(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_not_found(self, kind):
        self.send_body({}, 404, {"X-Error-Code": f"{kind}NotFound"})

    def create_repo(self):
        request = json.loads(self.body)
        repo_id = f"{request['organization']}/{request['name']}"
        if repo_id in self.server.repos:
            return self.send_body({"error": "exists"}, 409)
        self.server.repos[repo_id] = FakeRepo(request.get("private") or request.get("visibility") == "private")
        self.send_body({"url": f"{self.server.url}/{repo_id}"})

    def choose_upload_modes(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(LFS_SUFFIXES) else "regular" for path in paths}
        self.send_body({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def list_lfs_actions(self):
        objects = json.loads(self.body)["objects"]
        for entry in objects:
            if entry["oid"] not in self.server.lfs_objects:
                entry["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{entry['oid']}"}}
        self.send_body({"transfer": "basic", "objects": objects})

    def store_lfs_object(self):
        self.server.lfs_objects[hashlib.sha256(self.body).hexdigest()] = self.body
        self.send_body({})

    def create_commit(self, repo_id):
        repo = self.server.repos[repo_id]
        files = dict(repo.files)
        for operation in map(json.loads, self.body.splitlines()):
            match operation:
                case {"key": "file", "value": {"path": path, "content": content}}:
                    files[path] = base64.b64decode(content)
                case {"key": "lfsFile", "value": {"path": path, "oid": oid}}:
                    files[path] = self.server.lfs_objects[oid]
                case {"key": "deletedFile", "value": {"path": path}}:
                    del files[path]
        repo.add_commit(files)
        self.send_body({"commitOid": repo.main, "commitUrl": f"{self.server.url}/{repo_id}/commit/{repo.main}"})

    def read_repo(self, repo_id, revision, name):
        if not (repo := self.server.repos.get(repo_id)):
            return self.send_not_found("Repo")
        commit = repo.main if revision == "main" else revision
        if commit not in repo.commits:
            return self.send_not_found("Revision")
        files = repo.commits[commit]
        if not name:
            siblings = [{"rfilename": name} for name in files]
            return self.send_body({"id": repo_id, "sha": commit, "private": repo.private, "siblings": siblings})
        if name not in files:
            return self.send_not_found("Entry")
        etag = hashlib.sha1(files[name]).hexdigest()
        self.send_body(files[name], headers={"X-Repo-Commit": commit, "ETag": f'"{etag}"'})
