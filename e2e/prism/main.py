"""A fake Prism Central on loopback.

Usage: main.py NEWEST_VERSION CERTIFICATE_AND_KEY_FILE

It prints its port, and then answers orders on standard input, one line of JSON each, until that is closed.
"""

import json
import os
import ssl
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

from central import Central
from wire import Request


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    central: Central

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Tests kill their clients, and have them refuse the certificate.
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):
            self.central.violations.append(f"the fake itself failed: {traceback.format_exc()}")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        parameters = dict(parse_qsl(query, keep_blank_values=True))
        reply = self.server.central.handle(Request(self.command, unquote(path), parameters, headers, body))
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in reply.headers:
            self.send_header(name, value)
        content = b""
        if reply.body is not None:
            content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
            self.send_header("content-type", "text/html" if isinstance(reply.body, str) else "application/json")
            self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_DELETE = do_OPTIONS = do_POST = do_PUT = do_GET


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    version, identity = sys.argv[1:]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(identity)
    server = Server(("127.0.0.1", 0), Handler)
    # Each handshake is left to its connection's thread, so that a silent client holds up no other.
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    central = server.central = Central(version)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, file=answers, flush=True)
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        with central.lock:
            try:
                answer = json.dumps({"ok": central.obey(order, arguments)})
            except Exception:
                answer = json.dumps({"error": traceback.format_exc()})
        print(answer, file=answers, flush=True)
    # A request that hangs would hold up an orderly exit.
    os._exit(0)


if __name__ == "__main__":
    main()
