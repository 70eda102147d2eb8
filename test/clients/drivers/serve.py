"""The request loop of the Python drivers. The verbs are described in driver_test.go."""

import json
import sys
import threading
import traceback
from collections import defaultdict
from types import SimpleNamespace as Request


def record(partition: int, offset: int, key: bytes, value: bytes, headers: list | None) -> dict:
    header = dict(headers or []).get("h", b"")
    return dict(partition=partition, offset=offset, key=key.decode(), value=value.decode(), header=header.decode())


def serve(session_type: type) -> None:
    """Answers each request with the session's method of that name, which may return records or a number."""
    sessions: dict = defaultdict(session_type)
    printing = threading.Lock()

    def answer(session: object, r: Request) -> None:
        reply = {"id": r.id}
        try:
            result = getattr(session, r.verb.replace("-", "_"))(r)
            reply["records" if isinstance(result, list) else "number"] = result
        except Exception:
            reply["error"] = traceback.format_exc(limit=-3)
        with printing:
            print(json.dumps(reply), flush=True)

    for line in sys.stdin:
        r = Request(**json.loads(line))
        threading.Thread(target=answer, args=(sessions[r.session], r), daemon=True).start()
