"""Judges JSON by the models of Nutanix's SDK.

The SDK's own parser accepts nearly anything, so this walks the models itself, and has their setters check each value.
"""

import copy
import functools
import importlib
from collections.abc import Iterator
from typing import Any

from wire import Json

PRIMITIVES: dict[str, Any] = {"str": str, "datetime": str, "date": str, "int": int, "float": int | float, "bool": bool}


def faults_of_body(model: str, body: Any) -> list[str]:
    """Why the SDK would not have sent this. `model` is a name such as `vmm.v4.ahv.config.Vm`."""
    namespace = model.split(".")[0]
    if found := faults(model, body):
        return found
    client = _client(namespace)
    resent = client._ApiClient__sanitize_for_serialization(client.deserialize(copy.deepcopy(body), model))
    return [] if _plain(resent) == _plain(body) else [f"the SDK would send {_plain(resent)}"]


def faults(model: str, value: Any) -> list[str]:
    return list(_walk(model.split(".")[0], model, value, "$"))


def fields(model: str) -> list[str]:
    return list(_class(model.split(".")[0], model).attribute_map.values())


def _walk(namespace: str, kind: str, value: Any, path: str) -> Iterator[str]:
    if kind == "object" or kind.startswith("dict("):
        return
    if kind in PRIMITIVES:
        if not isinstance(value, PRIMITIVES[kind]) or isinstance(value, bool) != (kind == "bool"):
            yield f"{path}: {value!r} is no {kind}"
    elif kind.startswith("list["):
        if not isinstance(value, list):
            yield f"{path}: {value!r} is no list"
            return
        for index, item in enumerate(value):
            yield from _walk(namespace, kind[5:-1], item, f"{path}[{index}]")
    elif kind.startswith("OneOf"):
        yield from _variant(namespace, kind, value, path)
    elif not hasattr(model := _class(namespace, kind), "swagger_types"):
        if value not in [member for name, member in vars(model).items() if name.isupper()]:
            yield f"{path}: {value!r} is no {kind}"
    elif isinstance(value, dict):
        yield from _object(namespace, kind, value, path)
    else:
        yield f"{path}: {value!r} is no object"


def _variant(namespace: str, kind: str, value: Any, path: str) -> Iterator[str]:
    variants = _class(namespace, kind).discriminator_value_class_map.values()
    first = value[0] if isinstance(value, list) and value else value
    name = first.get("$objectType") if isinstance(first, dict) else type(first).__name__
    chosen = f"list[{name}]" if isinstance(value, list) else name
    if chosen in variants:
        yield from _walk(namespace, str(chosen), value, path)
    else:
        yield f"{path}: $objectType is {name}, which selects no variant"


def _object(namespace: str, kind: str, value: Json, path: str) -> Iterator[str]:
    model = _class(namespace, kind)
    if value.get("$objectType", kind) != kind:
        yield f"{path}: $objectType is not {kind}"
    for name in value.keys() - model.attribute_map.values():
        if not name.endswith("ItemDiscriminator"):
            yield f"{path}.{name}: {kind} has no such field"
    for attribute, name in model.attribute_map.items():
        if name.startswith("$"):
            continue
        if name in value and (
            found := list(_walk(namespace, model.swagger_types[attribute], value[name], f"{path}.{name}"))
        ):
            yield from found
            continue
        try:
            setattr(model(), attribute, value.get(name))
        except ValueError as refusal:
            yield f"{path}.{name}: {refusal}"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items() if not name.startswith("$")}
    return [_plain(item) for item in value] if isinstance(value, list) else value


@functools.cache
def _class(namespace: str, model: str) -> Any:
    return getattr(importlib.import_module(f"ntnx_{namespace}_py_client.models.{model}"), model.split(".")[-1])


@functools.cache
def _client(namespace: str) -> Any:
    """It only parses, and never connects."""
    return importlib.import_module(f"ntnx_{namespace}_py_client").ApiClient(allow_version_negotiation=False)
