"""Work that is accepted at once, and done later."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from faults import Faults
from store import Store
from wire import Json, array, message, now, typed

SECONDS = 0.2


class Failure(Exception):
    def __init__(
        self, text: str, code: str | None = None, group: str | None = None, legacy_name: str | None = None
    ) -> None:
        self.fields: Json = {"errorMessages": [message("prism", text, code, group)]}
        if legacy_name:
            self.fields["legacyErrorMessage"] = f"{legacy_name}: {text}"


def out_of_memory() -> Failure:
    return Failure("No host has enough available memory for the VM.", legacy_name="NoHostResources")


def etag_mismatch() -> Failure:
    return Failure("The VM has changed since its ETag was read.", "VMM-30303", "VM_ETAG_MISMATCH")


@dataclass
class Pending:
    # It returns the VM that it acted on.
    work: Callable[[], Json]
    due: float


class Tasks:
    def __init__(self, store: Store, faults: Faults) -> None:
        self._store, self._faults = store, faults
        self._pending: dict[str, Pending] = {}

    def start(self, operation: str, work: Callable[[], Json]) -> str:
        # The prefix is "ergon", the service that runs tasks.
        ext_id = f"ZXJnb24=:{uuid.uuid4()}"
        fields = {"status": "RUNNING", "progressPercentage": 0, "createdTime": now(), "startedTime": now()}
        self._store.put("Task", typed("prism.v4.config.Task", extId=ext_id, operation=operation, **fields))
        self._pending[ext_id] = Pending(work, time.monotonic() + SECONDS)
        return ext_id

    def advance(self, polled: str = "") -> None:
        """Finishes those that are due, and the one that a client asks about."""
        if self._faults.holds_tasks:
            return
        for ext_id, pending in list(self._pending.items()):
            if ext_id == polled or pending.due < time.monotonic():
                del self._pending[ext_id]
                outcome = _outcome(pending.work) | {"progressPercentage": 100, "completedTime": now()}
                self._store.patch("Task", ext_id, outcome)


def _outcome(work: Callable[[], Json]) -> Json:
    try:
        vm = work()
    except Failure as failure:
        return {"status": "FAILED"} | failure.fields
    # The VM need not be the first.
    affected = [
        typed("prism.v4.config.EntityReference", extId=one["extId"], rel=relation, name=one.get("name"))
        for one, relation in ((vm.get("cluster"), "clustermgmt:config:cluster"), (vm, "vmm:ahv:config:vm"))
        if one
    ]
    return {"status": "SUCCEEDED", "entitiesAffected": array(affected)}
