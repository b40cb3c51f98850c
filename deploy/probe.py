"""probe.py /readyz|/livez: ask the helper in this container, whose health port is on loopback."""

import os
import sys
from http import HTTPStatus
from http.client import HTTPConnection

port = os.environ.get("IPA_HELPER_METRICS_LISTEN", "9464").rpartition(":")[2]
connection = HTTPConnection("127.0.0.1", int(port), timeout=15)
try:
    connection.request("GET", sys.argv[1])
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"the helper does not answer: {error}")
if status != HTTPStatus.OK:
    sys.exit(f"the helper answers {status}")
