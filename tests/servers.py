"""Stand-ins, on loopback, for an OpenAI-compatible endpoint and for the Hub."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # a connection that finds the queue full is tried again only after a second


@contextmanager
def serving(handler):
    with Server(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def send(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "Content-Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class CutOff(str):
    """A reply that reached the limit of its length."""


class ChatHandler(Handler):
    """`server.reply(messages)` gives text, a message, or a status and its text. A plain prompt is given as it is."""

    def do_POST(self):
        request = json.loads(self.body())
        self.server.requests.append(request)
        self.server.last_headers = self.headers
        is_chat = self.path.endswith("/chat/completions")
        reply = self.server.reply(request["messages" if is_chat else "prompt"])
        if isinstance(reply, tuple):
            self.send({"error": {"message": reply[1]}}, reply[0])
        else:
            choice = (
                {"message": reply if isinstance(reply, dict) else {"content": reply}} if is_chat else {"text": reply}
            )
            self.send({"choices": [choice | {"finish_reason": "length" if isinstance(reply, CutOff) else "stop"}]})


class HubHandler(Handler):
    """Keeps `server.repos[id][path]`, and in `server.received` every (path, content) ever committed."""

    def do_POST(self):
        server, path, body = self.server, urlsplit(self.path).path, self.body()
        if path == "/api/validate-yaml":
            return self.send({})
        if self.headers["Authorization"] != f"Bearer {server.token}":
            return self.send({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            repo = f"tester/{json.loads(body)['name']}"
            server.repos.setdefault(repo, {})
            return self.send({"url": f"{server.url}/{repo}"})
        if "/preupload/" in path:
            modes = {
                file["path"]: file["path"].endswith((".safetensors", ".bin")) for file in json.loads(body)["files"]
            }
            files = [{"path": name, "uploadMode": "lfs" if big else "regular"} for name, big in modes.items()]
            return self.send({"files": [file | {"shouldIgnore": False} for file in files]})
        if path.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            actions = [{"actions": {"upload": {"href": f"{server.url}/lfs/{item['oid']}"}}} for item in objects]
            return self.send({"objects": [item | action for item, action in zip(objects, actions, strict=True)]})
        repo = re.fullmatch("/api/models/(.+)/commit/main", path)[1]
        for line in map(json.loads, body.splitlines()):
            if line["key"] in ("file", "lfsFile"):
                file = line["value"]
                content = server.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
                server.repos[repo][file["path"]] = content
                server.received.append((f"{repo}/{file['path']}", content))
        self.send({"commitUrl": f"{server.url}/{repo}/commit/{self.revision(repo)}", "commitOid": self.revision(repo)})

    def do_PUT(self):
        self.server.blobs[self.path.rpartition("/")[2]] = self.body()
        self.send({})

    def do_GET(self):
        repos, path = self.server.repos, unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|tree|revision)/[^/]+/?(.*))?", path)
        if not match or match[1] not in repos:
            return self.send({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        repo, action, name = match.groups()
        files, commit = repos[repo], self.revision(repo)
        if action in (None, "revision"):
            return self.send({"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]})
        if action == "tree" and not name:
            listed = [(name, len(data), hashlib.sha1(data).hexdigest()) for name, data in files.items()]
            return self.send([{"type": "file", "path": name, "size": size, "oid": oid} for name, size, oid in listed])
        if name not in files:
            return self.send({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        self.send(files[name], ETag=f'"{hashlib.sha1(files[name]).hexdigest()}"', X_Repo_Commit=commit)

    do_HEAD = do_GET

    def revision(self, repo):
        return hashlib.sha1(b"".join(self.server.repos[repo].values())).hexdigest()
