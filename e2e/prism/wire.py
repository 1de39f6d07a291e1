"""Requests, replies, and the envelopes of Prism's v4 API."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

VERSIONED = re.compile(r"/api/(?P<namespace>\w+)/(?P<version>v\d[^/]*)(?P<rest>/.*)")
UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes

    def __post_init__(self) -> None:
        parts = VERSIONED.fullmatch(self.path)
        self.namespace, self.version, self.rest = parts.groups() if parts else ("", "", self.path)
        # What tests match against, whatever the version.
        self.call = f"{self.method} {self.rest}"


@dataclass
class Reply:
    status: int
    # Text is HTML.
    body: Json | list[Json] | str | None
    headers: list[tuple[str, str]] = field(default_factory=list)


class Refusal(Exception):
    """An answer that a correct client may get."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class Violation(Refusal):
    """An answer that only a faulty client gets."""

    def __init__(self, why: str, reply: Reply) -> None:
        self.why, self.reply = why, reply


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def typed(object_type: str, /, **fields: Any) -> Json:
    revision = object_type.split(".")[1]
    present = {name: value for name, value in fields.items() if value not in (None, [])}
    return {"$reserved": {"$fv": f"{revision}.r0"}, "$objectType": object_type} | present


def array(items: list[Json]) -> list[Json]:
    """Inside an entity, only the first item of an array says what it is."""
    return items[:1] + [{name: value for name, value in item.items() if name[0] != "$"} for item in items[1:]]


def page(request: Request, model: str, items: list[Json], number: int, limit: int, total: int) -> Reply:
    last = max(total - 1, 0) // limit
    pages = {"self": number, "last": last, "first": 0} | ({"next": number + 1} if number < last else {})
    queries = {relation: f"?$page={to}&$limit={limit}" for relation, to in pages.items()}
    return Reply(200, typed(model, data=items, metadata=metadata(request, queries, total)))


def metadata(request: Request, queries: dict[str, str], total: int | None = None) -> Json:
    base = f"https://{request.headers.get('host')}{request.path}"
    flags = {"hasError": False, "isPaginated": total is not None, "isTruncated": False}
    links = [typed("common.v1.response.ApiLink", href=base + query, rel=name) for name, query in queries.items()]
    return typed(
        "common.v1.response.ApiResponseMetadata",
        flags=[typed("common.v1.config.Flag", name=name, value=value) for name, value in flags.items()],
        links=array(links),
        totalAvailableResults=total,
    )


def message(namespace: str, text: str, code: str | None = None, group: str | None = None, **arguments: str) -> Json:
    return typed(
        f"{namespace}.v4.error.AppMessage",
        message=text,
        severity="ERROR",
        code=code,
        locale="en_US",
        errorGroup=group,
        argumentsMap=arguments or None,
    )


def error(
    status: int, namespace: str, text: str, code: str | None = None, group: str | None = None, **arguments: str
) -> Reply:
    messages = [message(namespace, text, code, group, **arguments)]
    return _error_response(status, namespace, f"List<{namespace}.v4.error.AppMessage>", messages)


def invalid(request: Request, location: str, faults: list[str]) -> Violation:
    prefix = f"{request.namespace}.v4.error"
    details = typed(
        f"{prefix}.SchemaValidationError",
        statusCode=400,
        error="BAD_REQUEST",
        path=request.path,
        timestamp=now(),
        validationErrorMessages=[
            typed(f"{prefix}.SchemaValidationErrorMessage", location=location, message=fault) for fault in faults
        ],
    )
    return Violation("; ".join(faults), _error_response(400, request.namespace, details["$objectType"], details))


def from_gateway(status: int, text: str) -> Reply:
    return Reply(status, {"message": text})


def _error_response(status: int, namespace: str, variant: str, details: Json | list[Json]) -> Reply:
    response = typed(f"{namespace}.v4.error.ErrorResponse", error=details)
    return Reply(status, {"data": response | {"$errorItemDiscriminator": variant}})
