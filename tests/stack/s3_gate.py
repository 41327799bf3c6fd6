"""A loopback proxy before the stack's S3 server, which denies chosen actions as a bucket policy would."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

DENIAL = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def action(method, path):
    """The IAM action that a request needs."""
    address = urlsplit(path)
    query, on_bucket = parse_qs(address.query, keep_blank_values=True), "/" not in address.path.strip("/")
    if on_bucket and method == "GET":
        return "s3:ListBucketMultipartUploads" if "uploads" in query else "s3:ListBucket"
    if on_bucket:
        return "s3:CreateBucket" if method == "PUT" else "a request that some stores refuse"
    if method == "DELETE":
        return "s3:AbortMultipartUpload" if "uploadId" in query else "s3:DeleteObject"
    return "s3:GetObject" if method in ("GET", "HEAD") else "s3:PutObject"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body, needs = (
            self.rfile.read(int(self.headers.get("Content-Length", 0))),
            action(self.command, self.path),
        )
        self.server.asked.add(needs)
        status, headers, content = 403, [("Content-Length", len(DENIAL))], DENIAL
        if needs not in self.server.denied:
            with closing(http.client.HTTPConnection(self.server.behind, timeout=60)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, content = reply.status, reply.read()
            headers = [each for each in reply.getheaders() if each[0] != "Transfer-Encoding"]
            headers += [("Content-Length", len(content))] * (reply.getheader("Content-Length") is None)
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class _Gate(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """The server behind is down, so the connection just ends."""


@contextmanager
def s3_gate(env):
    """The gate's `env` leads through it. Add actions to its `denied`; its `asked` has all that were tried."""
    with _Gate(("127.0.0.1", 0), _Handler) as gate:
        gate.behind, gate.denied, gate.asked = urlsplit(env["AWS_ENDPOINT_URL"]).netloc, set(), set()
        gate.env = env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{gate.server_port}"}
        threading.Thread(target=gate.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield gate
        finally:
            gate.shutdown()
