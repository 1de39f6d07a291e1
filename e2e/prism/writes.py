"""Calls that change something."""

import base64
import json
from collections.abc import Callable, Iterator
from functools import partial

import entities
import judge
from hypervisor import Hypervisor
from reads import NEWER_FIELDS, Reads
from store import Store, at, etag
from tasks import Failure, Tasks
from wire import UUID, Json, Refusal, Reply, Request, Violation, error, invalid, typed


class Writes:
    def __init__(self, store: Store, reads: Reads, tasks: Tasks, hypervisor: Hypervisor) -> None:
        self._store, self._reads, self._tasks, self._hypervisor = store, reads, tasks, hypervisor
        # By request id: the call, and what it was answered.
        self._answered: dict[str, tuple[str, Reply]] = {}
        # What the task of the current request is to end in.
        self.doom: Failure | None = None

    def forget_request_ids(self) -> None:
        self._answered = {}

    def once(self, request: Request, write: Callable[[], Reply]) -> Reply:
        request_id = request.headers.get("ntnx-request-id", "")
        if not UUID.fullmatch(request_id):
            raise invalid(request, "header", ["NTNX-Request-Id must be a UUID"])
        if request_id not in self._answered:
            self._answered[request_id] = (request.call, write())
        call, reply = self._answered[request_id]
        if call != request.call:
            raise Violation(f"its request id is that of {call}", reply)
        return reply

    def create_vm(self, request: Request) -> Reply:
        wanted = _body(request, "vmm.v4.ahv.config.Vm")
        if faults := list(_faults_of_vm(wanted, request.version)):
            raise invalid(request, "body", faults)
        return self._accept(request, "CreateVm", partial(self._hypervisor.create, wanted))

    def delete_vm(self, request: Request, ext_id: str) -> Reply:
        return self._change_vm(request, ext_id, "DeleteVm", self._hypervisor.delete)

    def power_on(self, request: Request, ext_id: str) -> Reply:
        return self._change_vm(request, ext_id, "PowerOnVm", self._hypervisor.power_on)

    def power_off(self, request: Request, ext_id: str) -> Reply:
        return self._change_vm(request, ext_id, "PowerOffVm", self._hypervisor.power_off)

    def create_category(self, request: Request) -> Reply:
        category = entities.category(_body(request, "prism.v4.config.Category"))
        if any(
            all(one.get(part) == category[part] for part in ("key", "value")) for one in self._store.all("Category")
        ):
            raise Refusal(error(409, "prism", "A category with this key and value exists."))
        self._store.put("Category", category)
        return Reply(201, {"data": category})

    def delete_category(self, request: Request, ext_id: str) -> Reply:
        self._reads.find("Category", request, ext_id)
        if any(one.get("extId") == ext_id for vm in self._store.all("Vm") for one in vm.get("categories", [])):
            raise Refusal(error(400, "prism", "The category is in use."))
        self._store.remove("Category", ext_id)
        return Reply(204, None)

    def _change_vm(self, request: Request, ext_id: str, operation: str, change: Callable[[str], Json]) -> Reply:
        if request.body:
            raise invalid(request, "body", ["this call takes no body"])
        if "if-match" not in request.headers:
            why = "If-Match is missing"
            raise Violation(why, error(428, "vmm", why, "PLAT-10004", "MISSING_ETAG_HEADER"))
        if request.headers["if-match"] != etag(self._reads.find("Vm", request, ext_id)):
            raise Refusal(error(412, "vmm", "If-Match is not the VM's ETag.", "PLAT-10005"))
        return self._accept(request, operation, partial(change, ext_id))

    def _accept(self, request: Request, operation: str, work: Callable[[], Json]) -> Reply:
        def attempt(doom: Failure | None = self.doom) -> Json:
            if doom:
                raise doom
            return work()

        task = self._tasks.start(operation, attempt)
        location = f"https://{request.headers.get('host')}/api/prism/{request.version}/config/tasks/{task}"
        return Reply(202, {"data": typed("prism.v4.config.TaskReference", extId=task)}, [("location", location)])


def _body(request: Request, model: str) -> Json:
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise invalid(request, "header", ["Content-Type must be application/json"])
    try:
        body: Json = json.loads(request.body)
    except ValueError as fault:
        raise invalid(request, "body", [str(fault)]) from None
    if faults := judge.faults_of_body(model, body):
        raise invalid(request, "body", faults)
    return body


def _faults_of_vm(wanted: Json, version: str) -> Iterator[str]:
    """Those that the SDK's models let through."""
    if not at(wanted, "cluster/extId"):
        yield "$.cluster is missing"
    if version == "v4.0":
        parts = (wanted, *wanted.get("nics", []))
        yield from (f"v4.0 has no {name}" for name in NEWER_FIELDS if any(name in part for part in parts))
    for path in ("metadata", "cloudInitScript/value"):
        try:
            base64.b64decode(at(wanted, f"guestCustomization/config/{path}") or "", validate=True)
        except ValueError:
            yield f"the guest's {path} is not base64"
