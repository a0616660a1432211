"""As much of ClickHouse's HTTP interface as Spoke uses, in front of chdb.

Usage: PORT USER PASSWORD. The data goes in ./data.
"""

import base64
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb  # type: ignore[import-not-found]

PORT, USER, PASSWORD = sys.argv[1:]
CREDENTIALS = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
INSERT = re.compile(rb"(INSERT INTO [^\n]*) FORMAT (RowBinary)\n")
FORMAT = re.compile(r"\nFORMAT (\w+)$")


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run(body: bytes, arguments: dict[str, str]) -> bytes:
    database = arguments.pop("database", "default")
    output = arguments.pop("default_format", "TSV")
    # This front always answers only once the query has ended.
    arguments.pop("wait_end_of_query", None)
    names = [name for name in arguments if name.startswith("param_")]
    parameters = {name.removeprefix("param_"): arguments.pop(name) for name in names}
    with chdb.connect("data") as connection:
        connection.query(f"USE `{database}`")
        if arguments:
            pairs = (f"{name} = {literal(value)}" for name, value in arguments.items())
            connection.query("SET " + ", ".join(pairs))
        if insert := INSERT.match(body):
            with connection.send_insert(insert[1].decode(), insert[2].decode()) as rows:
                rows.append(body[insert.end() :])
                rows.finish()
            return b""
        sql = body.decode()
        if named := FORMAT.search(sql):
            sql, output = sql[: named.start()], named[1]
        return bytes(connection.query(sql, output, params=parameters).bytes())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        query = parse_qsl(urlsplit(self.path).query, keep_blank_values=True)
        try:
            if self.headers["Authorization"] != CREDENTIALS:
                raise RuntimeError("Code: 516. DB::Exception: Authentication failed.")
            answer = run(body, dict(query))
            self.send_response(200)
        except RuntimeError as error:
            answer = str(error).encode()
            code = re.search(r"Code: (\d+)", str(error))
            self.send_response(500)
            self.send_header("X-ClickHouse-Exception-Code", code[1] if code else "1002")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        pass


# The engine stops when its last connection closes.
with chdb.connect("data"):
    ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
