"""fakesnow, and Snowflake's own connector to read it with."""

import functools
import gc
import sys
import threading
import time

import desk
import fakesnow.arrow
import fakesnow.server
import fakesnow.transforms
import pyarrow as pa
import snowflake.connector
import uvicorn

host, port = sys.argv[1].split(":")
last_heard = {}
without_nulls = fakesnow.arrow.timestamp_to_sf_struct


def with_nulls(times):
    """fakesnow sends a null time as 1970."""
    times = times.combine_chunks()
    parts = without_nulls(times.fill_null(0))
    return pa.StructArray.from_arrays(parts.flatten(), fields=list(parts.type), mask=times.is_null())


async def app(scope, receive, send):
    """Snowflake aborts the transaction of a lost session once it is in another's way. fakesnow fails the other."""
    token = dict(scope.get("headers", [])).get(b"authorization", b"").decode()[17:-1]
    session = fakesnow.server.sessions.get(token)

    async def watch(message):
        if session:
            last_heard[session] = time.monotonic()
        if session and message.get("status") == 500:
            for other, heard in last_heard.items():
                if other.database == session.database and time.monotonic() - heard > 2:
                    other.rollback()
        await send(message)

    await fakesnow.server.app(scope, receive, watch)


@functools.cache
def connection(database):
    return snowflake.connector.connect(
        account="test",
        user="analyst",
        password="dummy",
        host=host,
        port=int(port),
        protocol="http",
        database=database,
        schema="PUBLIC",
        session_parameters={"CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False, "CLIENT_TELEMETRY_ENABLED": False},
        platform_detection_timeout_seconds=0,
        network_timeout=120,
    )


fakesnow.arrow.timestamp_to_sf_struct = with_nulls
# For a MERGE it makes a table, and records that in a second database, which fails a transaction.
fakesnow.transforms.extract_text_length = fakesnow.transforms.extract_comment_on_table = lambda expression: expression
# Translating SQL makes many small objects.
gc.freeze()
gc.set_threshold(100_000)
server = uvicorn.Server(uvicorn.Config(app, host=host, port=int(port), log_level="warning"))
threading.Thread(target=server.run, daemon=True).start()
while not server.started:
    time.sleep(0.05)
desk.serve(sys.argv[2], lambda database, sql: connection(database).cursor().execute(sql).fetchall())
