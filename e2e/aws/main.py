"""An imitation of AWS on loopback: moto, behind a proxy that checks requests and injects faults.

Usage: main.py ACCESS_KEY_ID SECRET_ACCESS_KEY

It prints its URL, and then answers orders on standard input, one line of JSON each, until that is closed.
"""

import json
import os
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from emulator import Emulator
from proxy import Proxy
from wire import Request


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    proxy: Proxy

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Tests kill their clients.
        if not isinstance(sys.exception(), ConnectionError):
            self.proxy.violations.append(f"the proxy itself failed: {traceback.format_exc()}")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.proxy.handle(Request(self.command, self.path, headers, body))
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in (reply.headers | {"content-length": str(len(reply.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST


def obey(proxy: Proxy, order: str, arguments: list[Any]) -> dict[str, Any]:
    target = next(part for part in (proxy, proxy.faults, proxy.emulator) if hasattr(part, order))
    try:
        return {"ok": getattr(target, order)(*arguments)}
    except ClientError as error:
        return {"error": "{Code}: {Message}".format_map(error.response["Error"])}
    except Exception:
        return {"error": traceback.format_exc()}


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    server = Server(("127.0.0.1", 0), Handler)
    server.proxy = Proxy(Emulator(), Credentials(*sys.argv[1:]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", file=answers, flush=True)
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        print(json.dumps(obey(server.proxy, order, arguments), default=str), file=answers, flush=True)
    # A long poll would hold up an orderly exit.
    os._exit(0)


if __name__ == "__main__":
    main()
