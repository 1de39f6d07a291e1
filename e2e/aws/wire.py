"""Requests and replies as they travel, and the API models that describe them."""

import json
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from xml.sax.saxutils import escape

import botocore.session

REGION = "us-east-1"
# A second region, which has nothing in it.
ELSEWHERE = "us-west-2"
SESSION = botocore.session.get_session()


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Call:
    """A request that has passed the checks. `input` is what boto3 would have been given."""

    service: str
    action: str
    input: dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message = status, code, message

    def reply(self, service: str) -> Reply:
        error = f"<Error><Code>{self.code}</Code><Message>{escape(self.message)}</Message></Error>"
        if service == "ec2":
            return Reply(self.status, f"<Response><Errors>{error}</Errors></Response>".encode())
        if speaks_xml(service):
            return Reply(self.status, f"<ErrorResponse>{error}</ErrorResponse>".encode())
        return Reply(self.status, json.dumps({"__type": self.code, "message": self.message}).encode())


def speaks_xml(service: str) -> bool:
    return service in ("ec2", "elbv2", "iam", "sts")


@cache
def model(service: str) -> Any:
    return SESSION.get_service_model(service)
