"""moto's S3, and the tests' few SQL statements carried out by deltalake."""

import re
import shutil
import socket
import subprocess
import sys
import time

import boto3
import deltalake
import desk
import pyarrow as pa

ENDPOINT = f"http://{sys.argv[1]}"
KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
STORAGE = {**KEYS, "aws_endpoint_url": ENDPOINT, "aws_region": "us-east-1", "allow_http": "true"}
views = {}


class Lake:
    def __init__(self, root):
        self.root = root
        self.options = STORAGE if root.startswith("s3://") else None

    def table(self, name):
        return deltalake.DeltaTable(f"{self.root}/{name}", storage_options=self.options)

    def write(self, name, data, **options):
        deltalake.write_deltalake(f"{self.root}/{name}", data, storage_options=self.options, **options)

    def select(self, sql):
        query = deltalake.QueryBuilder()
        for name, definition in views.get(self.root, {}).items():
            sql = sql.replace(f"FROM {name}", f"FROM ({definition})")
        for name in set(re.findall(r"FROM (\w+)", sql)):
            query.register(name, self.settled(name))
        return pa.table(query.execute(sql).read_all())

    def settled(self, name):
        """A running writer commits the table of live rows a moment after the full one."""
        for _ in range(100):
            table = self.table(name)
            source = table.metadata().configuration.get("spoke.source")
            if not source:
                break
            query = deltalake.QueryBuilder().register("live", table).register("whole", self.table(source))
            versions = "SELECT count(*) AS n, max(_version) AS v FROM"
            live = "whole WHERE _archived IS NOT TRUE AND _merged IS NOT TRUE"
            if pa.table(query.execute(f"{versions} live EXCEPT {versions} {live}").read_all()).num_rows == 0:
                break
            time.sleep(0.2)
        return table

    def drop(self, name):
        if self.options:
            bucket.objects.filter(Prefix=f"{self.root.split('/', 3)[3]}/{name}/").delete()
        else:
            shutil.rmtree(f"{self.root}/{name}")

    def rename(self, name, old, new):
        data = self.select(f"SELECT * FROM {name}").rename_columns({old: new})
        self.write(name, data, mode="overwrite", schema_mode="overwrite")

    def insert(self, name, columns, values):
        named = (f"{value} AS {column}" for column, value in zip(columns.split(","), values.split(","), strict=True))
        self.write(name, self.select(f"SELECT {', '.join(named)}"), mode="append", schema_mode="merge")

    def python(self, code):
        scope = {"deltalake": deltalake, "pa": pa, "table": self.table, "write": self.write, "rows": []}
        exec(code, scope)  # noqa: S102 - the tests' own code
        return scope["rows"]

    def answer(self, sql):
        statements = {
            r"PYTHON (.*)": self.python,
            r"(SELECT .*)": lambda sql: zip(*self.select(sql).to_pydict().values(), strict=True),
            r"DELETE FROM (\w+) WHERE (.*)": lambda name, where: self.table(name).delete(where),
            r"UPDATE (\w+) SET (\w+) = (.*) WHERE (.*)": lambda name, column, value, where: self.table(name).update(
                {column: value}, predicate=where
            ),
            r"INSERT INTO (\w+) \((.*)\) VALUES \((.*)\)": self.insert,
            r"INSERT INTO (\w+) (SELECT .*)": lambda name, sql: self.write(name, self.select(sql), mode="append"),
            r"CREATE TABLE (\w+) AS (.*)": lambda name, sql: self.write(name, self.select(sql)),
            r"CREATE VIEW (\w+) AS (.*)": lambda name, sql: views.setdefault(self.root, {}).update({name: sql}),
            r"ALTER TABLE (\w+) RENAME COLUMN (\w+) TO (\w+)": self.rename,
            r"DROP \w+ (\w+)": self.drop,
        }
        for pattern, run in statements.items():
            if match := re.fullmatch(pattern, sql, re.DOTALL):
                rows = run(*match.groups())
                return rows if sql.startswith(("SELECT", "PYTHON")) else []
        raise ValueError("the desk does not know this statement")


host, port = sys.argv[1].split(":")
# In a process of its own, since deltalake holds the interpreter's lock while it waits for S3.
moto = subprocess.Popen([sys.executable, "-m", "moto.server", "-H", host, "-p", port])
while socket.socket().connect_ex((host, int(port))) != 0:
    assert moto.poll() is None
    time.sleep(0.1)
bucket = boto3.resource("s3", endpoint_url=ENDPOINT, region_name="us-east-1", **KEYS).create_bucket(Bucket="lake")
desk.serve(sys.argv[2], lambda root, sql: Lake(root).answer(sql))
