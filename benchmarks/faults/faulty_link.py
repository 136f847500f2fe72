"""A machine's link to an S3 server, as a proxy in that machine's own process, which fails as it is told to."""

import http.client
import os
import signal
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

KINDS = ("kill", "kill after", "refusal", "silence", "silence and SIGTERM", "expiry")
_HOP_HEADERS = ("connection", "expect", "transfer-encoding", "date", "server")


@dataclass(frozen=True)
class Fault:
    """It begins at the request number `at`, of those that are not for the lock, and lasts for `seconds`."""

    kind: str
    at: int
    seconds: float


def connect(fault, folder):
    """Send this process's requests through a proxy. `folder`/began appears once the fault has."""
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    proxy.handle_error = lambda *_: None
    proxy.link = _Link(fault, Path(folder), urlsplit(os.environ["S3_ENDPOINT_URL"]).netloc)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = str(proxy.link.log_in("FIRST"))
    os.environ["S3_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.server_port}"


class _Link:
    def __init__(self, fault, folder, server):
        self.server = server
        self._fault = fault
        self._folder = folder
        self._requests = 0
        self._began = None
        self._counting = threading.Lock()

    def log_in(self, key):
        file = self._folder / "credentials"
        file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=local\n")
        return file

    def failure(self, path):
        """Return the kind of fault that this request meets, if any."""
        fault = self._fault
        with self._counting:
            self._requests += not path.endswith(".lock")
            if fault and self._began is None and self._requests == fault.at:
                self._began = time.monotonic()
                (self._folder / "began").touch()
                if fault.kind == "expiry":
                    threading.Timer(fault.seconds, self.log_in, ["SECOND"]).start()
                if fault.kind == "silence and SIGTERM":
                    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
        if self._began is not None and (fault.kind == "expiry" or time.monotonic() < self._began + fault.seconds):
            return fault.kind
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        failure = self.server.link.failure(self.path) or ""
        if failure == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if failure.startswith("silence"):
            threading.Event().wait()
        if failure == "refusal":
            return self._refuse(503, "ServiceUnavailable")
        if failure == "expiry" and "Credential=FIRST/" in self.headers["Authorization"]:
            return self._refuse(400, "ExpiredToken")

        server = http.client.HTTPConnection(self.server.link.server, timeout=60)
        server.request(self.command, self.path, body, dict(_passed_on(self.headers.items())))
        response = server.getresponse()
        contents = response.read()
        server.close()
        if failure == "kill after":
            os.kill(os.getpid(), signal.SIGKILL)
        return self._reply(response.status, dict(_passed_on(response.getheaders())), contents)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _refuse(self, status, code):
        self._reply(status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def _reply(self, status, headers, contents):
        self.send_response(status)
        for name, value in {"Content-Length": len(contents), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else contents)

    def log_message(self, *_):
        pass


def _passed_on(headers):
    return [(name, value) for name, value in headers if name.lower() not in _HOP_HEADERS]
