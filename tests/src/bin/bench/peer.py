"""Starts a connector that has no setting for HubSpot's address, with its calls sent to the simulator.

Usage: peer.py SIMULATOR_URL PROGRAM [ARGUMENT...]
"""

import sys
from importlib.metadata import entry_points
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

HUBSPOT = "https://api.hubapi.com"


def redirect_to(simulator: str) -> None:
    send = HTTPAdapter.send

    def send_locally(adapter: HTTPAdapter, request: PreparedRequest, **options: Any) -> Response:
        request.url = str(request.url).replace(HUBSPOT, simulator, 1)
        options["proxies"] = {}
        return send(adapter, request, **options)

    HTTPAdapter.send = send_locally  # type: ignore[method-assign, assignment]


if __name__ == "__main__":
    redirect_to(sys.argv[1])
    sys.argv = sys.argv[2:]
    (program,) = entry_points(group="console_scripts", name=sys.argv[0])
    sys.exit(program.load()())
