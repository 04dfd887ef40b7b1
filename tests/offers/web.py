"""A server of catalogs on loopback, which can misbehave."""

import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Web(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        # For each of the next replies: after how many bytes it stops, and if it gave a length.
        self.cuts = []
        self.open = threading.Event()

    def __enter__(self):
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web = self.server
        web.requests.append(self.path)
        web.open.wait()
        data = web.files.get(self.path.partition("?")[0])
        if data is None:
            return self.send_error(503)
        etag = f'"{zlib.crc32(data)}"'
        is_known = self.headers["If-None-Match"] == etag
        end, has_length = web.cuts.pop(0) if web.cuts else (None, True)
        self.send_response(304 if is_known else 200)
        self.send_header("ETag", etag)
        if has_length:
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return is_known or self.wfile.write(data[:end])

    def log_message(self, *_):
        pass
