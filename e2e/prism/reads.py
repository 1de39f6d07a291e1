"""Lists and single entities."""

from dataclasses import dataclass
from typing import Any

import judge
import odata
from faults import Faults
from store import Store, at, etag
from wire import Json, Refusal, Reply, Request, error, invalid, metadata, page, typed

DEFAULT_LIMIT, MAX_LIMIT = 50, 100
# What a VM and its NICs have gained since v4.0.
NEWER_FIELDS = ("customAttributes", "nicBackingInfo", "nicNetworkInfo")


@dataclass(frozen=True)
class Collection:
    kind: str
    model: str
    path: str
    filters: tuple[str, ...]

    def envelope(self, verb: str) -> str:
        name = self.path.split("/")[-1].title() if verb == "List" else self.kind
        return self.model.removesuffix(self.kind) + f"{verb}{name}ApiResponse"


COLLECTIONS = (
    Collection("Vm", "vmm.v4.ahv.config.Vm", "/ahv/config/vms", ("name", "powerState", "cluster/extId", "host/extId")),
    Collection("Image", "vmm.v4.content.Image", "/content/images", ("name", "type")),
    Collection("Cluster", "clustermgmt.v4.config.Cluster", "/config/clusters", ("name", "config/clusterFunction")),
    Collection("Host", "clustermgmt.v4.config.Host", "/config/hosts", ("hostName", "cluster/uuid")),
    Collection("Subnet", "networking.v4.config.Subnet", "/config/subnets", ("name", "subnetType", "clusterReference")),
    Collection("Category", "prism.v4.config.Category", "/config/categories", ("key", "value", "type")),
    Collection("Task", "prism.v4.config.Task", "/config/tasks", ("status", "operation", "entitiesAffected")),
)
HOSTS = COLLECTIONS[3]


class Reads:
    def __init__(self, store: Store, faults: Faults) -> None:
        self._store, self._faults = store, faults

    def many(self, collection: Collection, request: Request, element: str | None = None) -> Reply:
        found = [one for one in self._store.all(collection.kind) if one["extId"] not in self._faults.hidden_vms]
        if element:
            found = [host for host in found if at(host, "cluster/uuid") == element]
        query, fields = dict(request.query), ("extId", *collection.filters)
        try:
            number, limit = int(query.pop("$page", 0)), int(query.pop("$limit", DEFAULT_LIMIT))
            if number < 0 or not 1 <= limit <= MAX_LIMIT:
                raise ValueError(f"$page starts at 0, and $limit is from 1 to {MAX_LIMIT}")
            if "$filter" in query:
                found = list(filter(odata.parse(query.pop("$filter"), fields), found))
            if "$orderby" in query:
                found = _ordered(found, query.pop("$orderby"), fields)
            items = [self._shown(one, request) for one in found[number * limit :][:limit]]
            if "$select" in query:
                items = _selected(items, query.pop("$select").split(","), collection, request)
            if query:
                raise ValueError(f"unknown parameters: {', '.join(query)}")
        except ValueError as fault:
            raise invalid(request, "query", [str(fault)]) from None
        return page(request, collection.envelope("List"), items, number, limit, len(found))

    def one(self, collection: Collection, request: Request, ext_id: str) -> Reply:
        entity = self.find(collection.kind, request, ext_id)
        data = self._shown(entity, request)
        whole = typed(collection.envelope("Get"), data=data, metadata=metadata(request, {"self": ""}))
        # The recorded reply for one VM is bare.
        return Reply(200, {"data": data} if collection.kind == "Vm" else whole, [("etag", etag(entity))])

    def find(self, kind: str, request: Request, ext_id: str) -> Json:
        if (entity := self._store.get(kind, ext_id)) and ext_id not in self._faults.hidden_vms:
            return entity
        text = f"{kind} {ext_id} is not found."
        if kind == "Vm":
            raise Refusal(error(404, "vmm", text, "VMM-30100", "VM_NOT_FOUND", vm_uuid=ext_id))
        raise Refusal(error(404, request.namespace, text))

    def _shown(self, value: Any, request: Request, name: str = "") -> Any:
        if isinstance(value, dict):
            unknown = NEWER_FIELDS if request.version == "v4.0" else ()
            return {key: self._shown(inner, request, key) for key, inner in value.items() if key not in unknown}
        if isinstance(value, list):
            turns = self._faults.reverses_addresses and name in ("nics", "learnedIpAddresses", "secondaryIpAddressList")
            return [self._shown(item, request) for item in (value[::-1] if turns else value)]
        return value


def _ordered(entities: list[Json], order: str, fields: tuple[str, ...]) -> list[Json]:
    field, _, direction = order.partition(" ")
    if field not in fields or direction not in ("", "asc", "desc"):
        raise ValueError(f"cannot order by {order}")
    return sorted(entities, key=lambda one: str(at(one, field)), reverse=direction == "desc")


def _selected(entities: list[Json], names: list[str], collection: Collection, request: Request) -> list[Json]:
    known = set(judge.fields(collection.model)).difference(NEWER_FIELDS if request.version == "v4.0" else ())
    if unknown := set(names) - known:
        raise ValueError(f"cannot select {', '.join(sorted(unknown))}")
    return [{name: value for name, value in one.items() if name in names or name[0] == "$"} for one in entities]
