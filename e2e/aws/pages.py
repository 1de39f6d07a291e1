"""Cuts lists in XML replies into pages, which moto mostly does not."""

import re
import uuid
from dataclasses import dataclass
from functools import cache
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from wire import SESSION, Call, Reply, model, speaks_xml


@dataclass
class Listing:
    """An action's paginator: two names in its input, and two in its reply."""

    limit: str
    token: str
    items: str
    next_token: str


@cache
def listing(service: str, action: str) -> Listing | None:
    if not speaks_xml(service):
        return None
    try:
        paginator = SESSION.get_paginator_model(service).get_paginator(action)
    except ValueError:
        return None
    members = model(service).operation_model(action).output_shape.members
    keys = paginator["result_key"], paginator["output_token"]
    items, token = (members[key].serialization.get("name", key) for key in keys)
    return Listing(paginator.get("limit_key", ""), paginator["input_token"], items, token)


def parse(reply: Reply) -> Element:
    return ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", reply.body, count=1))


class Pages:
    def __init__(self) -> None:
        # By token: a whole reply, and where its next page starts. A token can be used again, after a lost reply.
        self._rests: dict[str, tuple[Reply, int]] = {}

    def following(self, call: Call, size: int) -> Reply | None:
        """The page that the call asks for, if its token is one of ours."""
        names = listing(call.service, call.action)
        rest = names and self._rests.get(call.input.get(names.token, ""))
        return self.cut(call, rest[0], size, rest[1]) if rest else None

    def cut(self, call: Call, whole: Reply, size: int, start: int = 0) -> Reply:
        names = listing(call.service, call.action)
        if not names or whole.status != 200:
            return whole
        root = parse(whole)
        result: Any = root if call.service == "ec2" else root.find(f"{call.action}Result")
        items = result.find(names.items)
        end = start + min(size, call.input.get(names.limit, size))
        if items is None or (start == 0 and len(items) <= end):
            return whole
        # The last page keeps moto's own token, if there is one.
        if end < len(items):
            token = f"{uuid.uuid4()}+/="
            self._rests[token] = (whole, end)
            marks = {names.next_token: token} | ({"IsTruncated": "true"} if call.service == "iam" else {})
            result[:] = [child for child in result if child.tag not in marks]
            for name, text in marks.items():
                ElementTree.SubElement(result, name).text = text
        items[:] = items[start:end]
        return Reply(200, ElementTree.tostring(root), whole.headers)
