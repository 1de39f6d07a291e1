"""Every entity, as raw JSON. Tests call the public methods."""

import hashlib
import json
import uuid
from collections import defaultdict
from typing import Any

from wire import Json


class Store:
    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, Json]] = defaultdict(dict)

    def put(self, kind: str, entity: Json) -> str:
        ext_id: str = entity.setdefault("extId", str(uuid.uuid4()))
        self._kinds[kind][ext_id] = entity
        return ext_id

    def put_all(self, kind: str, entities: list[Json]) -> list[str]:
        return [self.put(kind, entity) for entity in entities]

    def patch(self, kind: str, ext_id: str, patch: Json) -> None:
        self._kinds[kind][ext_id] = _merged(self._kinds[kind][ext_id], patch)

    def remove(self, kind: str, ext_id: str) -> None:
        del self._kinds[kind][ext_id]

    def get(self, kind: str, ext_id: str) -> Json | None:
        return self._kinds[kind].get(ext_id)

    def all(self, kind: str) -> list[Json]:
        return list(self._kinds[kind].values())

    def id_of(self, kind: str, name: str) -> str:
        [ext_id] = [key for key, one in self._kinds[kind].items() if name in (one.get("name"), one.get("hostName"))]
        return ext_id


def etag(entity: Json) -> str:
    # The prefix is "application/json".
    return "YXBwbGljYXRpb24vanNvbg==:" + hashlib.sha256(json.dumps(entity).encode()).hexdigest()


def at(value: Any, path: str) -> Any:
    """What a path such as `cluster/extId` or `nics/0` leads to, or None."""
    for step in path.split("/"):
        if isinstance(value, list) and step.isdigit():
            value = dict(enumerate(value)).get(int(step))
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _merged(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    both = old | {name: _merged(old.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in both.items() if value is not None}
