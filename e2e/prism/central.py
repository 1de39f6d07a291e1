"""Takes a request past the faults and the gate to its handler, and keeps the log."""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from faults import Faults
from gate import Gate
from hypervisor import Hypervisor
from reads import COLLECTIONS, HOSTS, Reads
from store import Store
from tasks import Tasks, etag_mismatch, out_of_memory
from wire import Json, Refusal, Reply, Request, Violation, from_gateway
from writes import Writes

VERSIONS = ("v4.0", "v4.1", "v4.2")
NAMESPACES = ("clustermgmt", "networking", "prism", "vmm")
ID = "([^/]+)"
NOT_FOUND_PAGE = "<html><head><title>404 Not Found</title></head><body><h1>Not Found</h1></body></html>"


@dataclass
class Route:
    namespace: str
    call: str
    handler: Callable[..., Reply]
    # Requests a second.
    limit: int = 10


class Central:
    def __init__(self, ceiling: str) -> None:
        self.lock = threading.Lock()
        self.violations: list[str] = []
        self._versions = VERSIONS[: VERSIONS.index(ceiling) + 1]
        self._log: list[tuple[str, Json]] = []
        store, self._faults, self._gate = Store(), Faults(), Gate()
        hypervisor = Hypervisor(store, self._faults, has_both_nic_shapes=ceiling != "v4.0")
        self._tasks, reads = Tasks(store, self._faults), Reads(store, self._faults)
        self._writes = Writes(store, reads, self._tasks, hypervisor)
        self._routes = _routes(reads, self._writes)
        self._parts = (self, store, self._faults, self._gate, hypervisor, self._writes)

    def obey(self, order: str, arguments: list[Any]) -> Any:
        self._tasks.advance()
        return getattr(next(part for part in self._parts if hasattr(part, order)), order)(*arguments)

    def requests(self, call: str) -> list[Json]:
        return [entry for made, entry in self._log if fnmatchcase(made, call)]

    def count(self, call: str) -> int:
        return len(self.requests(call))

    def reset_requests(self) -> None:
        self._log = []

    def take_violations(self) -> list[str]:
        taken, self.violations = self.violations, []
        return taken

    def handle(self, request: Request) -> Reply | None:
        """None closes the connection without a reply."""
        with self.lock:
            entry, fault, healed = _entry(request), self._faults.draw(request.call), self._faults.healed
            self._log.append((request.call, entry))
            if fault != "Hang":
                reply = self._reply(request, fault, entry)
                if fault == "LostReply":
                    return None
                entry["status"] = reply.status
                return reply
        healed.wait()
        return None

    def _reply(self, request: Request, fault: int | str | None, entry: Json) -> Reply:
        if fault == "HtmlNotFound":
            return Reply(404, NOT_FOUND_PAGE)
        if isinstance(fault, int):
            return from_gateway(fault, "The request was not served.")
        self._writes.doom = {"EtagMismatch": etag_mismatch(), "OutOfMemory": out_of_memory()}.get(fault or "")
        product = "pc.2024.3.1.1" if len(self._versions) == 1 else "pc.7.5"
        headers = [("server", "envoy"), ("x-ntnx-env", "pc"), ("x-ntnx-product", product)]
        try:
            entry["login"] = self._gate.log_in(request, headers)
            reply = self._dispatch(request, headers)
        except Refusal as refusal:
            if isinstance(refusal, Violation):
                self.violations.append(f"{request.method} {request.path}: {refusal.why}")
            reply = refusal.reply
        return Reply(reply.status, reply.body, reply.headers + headers)

    def _dispatch(self, request: Request, headers: list[tuple[str, str]]) -> Reply:
        not_found = from_gateway(404, "No such route.")
        if request.call in (f"OPTIONS /api/{namespace}/unversioned/info" for namespace in NAMESPACES):
            return Reply(200, {"data": self._versions[-1]}) if len(self._versions) > 1 else not_found
        if request.call == "GET /api/actuator/versionroutes":
            return Reply(200, [self._version_routes(namespace) for namespace in NAMESPACES])
        for route in self._routes:
            found = re.fullmatch(route.call, request.call)
            if found and route.namespace == request.namespace and request.version in self._versions:
                self._gate.pace(route.call, route.limit, headers)
                self._tasks.advance(polled=request.rest.removeprefix("/config/tasks/"))
                answer = partial(route.handler, request, *found.groups())
                return answer() if request.method == "GET" else self._writes.once(request, answer)
        raise Violation("there is no such call in this version", not_found)

    def _version_routes(self, namespace: str) -> Json:
        # They come in no order, and previews are among them.
        versions = ("v4.0.a1", *reversed(self._versions), "v4.0.b1")
        groups = ("ahv", "content") if namespace == "vmm" else ("config",)
        routes = [{"version": one, "routes": [f"/{namespace}/{one}/{group}" for group in groups]} for one in versions]
        return {"namespace": namespace, "versionRoutes": routes}


def _routes(reads: Reads, writes: Writes) -> list[Route]:
    def host(request: Request, _element: str, ext_id: str) -> Reply:
        return reads.one(HOSTS, request, ext_id)

    routes = [
        Route("vmm", "POST /ahv/config/vms", writes.create_vm),
        Route("vmm", f"DELETE /ahv/config/vms/{ID}", writes.delete_vm, 5),
        Route("vmm", rf"POST /ahv/config/vms/{ID}/\$actions/power-on", writes.power_on),
        Route("vmm", rf"POST /ahv/config/vms/{ID}/\$actions/(?:power-off|shutdown)", writes.power_off),
        Route("prism", "POST /config/categories", writes.create_category),
        Route("prism", f"DELETE /config/categories/{ID}", writes.delete_category, 5),
        Route("clustermgmt", f"GET /config/clusters/{ID}/hosts", partial(reads.many, HOSTS)),
        Route("clustermgmt", f"GET /config/clusters/{ID}/hosts/{ID}", host),
    ]
    for collection in COLLECTIONS:
        namespace, limit = collection.model.split(".")[0], 2 if collection.kind == "Vm" else 10
        routes.append(Route(namespace, f"GET {collection.path}", partial(reads.many, collection), limit))
        # A single host is found only under its cluster.
        if collection != HOSTS:
            routes.append(Route(namespace, f"GET {collection.path}/{ID}", partial(reads.one, collection), limit))
    return routes


def _entry(request: Request) -> Json:
    try:
        body = json.loads(request.body)
    except ValueError:
        body = None
    sent = {"method": request.method, "path": request.path, "query": request.query, "body": body}
    return sent | {"request_id": request.headers.get("ntnx-request-id"), "login": "", "status": 0}
