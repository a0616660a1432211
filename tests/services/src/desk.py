"""Runs the tests' SQL with a Python client, which takes too long to load for each statement."""

import os
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve(address, answer):
    class Desk(BaseHTTPRequestHandler):
        def do_POST(self):
            place, sql = self.rfile.read(int(self.headers["Content-Length"])).decode().split("\n", 1)
            try:
                lines = ("\t".join("" if value is None else str(value) for value in row) for row in answer(place, sql))
                status, text = 200, "".join(f"{line}\n" for line in lines)
            except Exception:  # noqa: BLE001 - the test fails with it
                status, text = 500, traceback.format_exc()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    host, port = address.split(":")
    server = ThreadingHTTPServer((host, int(port)), Desk)
    print(f"desk open: {os.getpid()}", flush=True)
    server.serve_forever()
