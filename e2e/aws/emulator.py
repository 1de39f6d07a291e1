"""moto's server application, run in this process, and boto3 clients that reach it directly."""

import threading
from contextlib import nullcontext
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.serialize import EC2Serializer
from moto.core.utils import get_service_model
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from urllib3 import HTTPResponse
from werkzeug.test import Client

import mends
from wire import REGION, SESSION, Call, Reply, Request

PUBLIC_PARAMETERS = "/aws/service/"


def writable_name(parameter: str) -> str:
    """Nobody may write where AWS publishes its images, so those parameters are kept elsewhere."""
    return f"/published{parameter}" if parameter.startswith(PUBLIC_PARAMETERS) else parameter


def serialize(call: Call, result: dict[str, Any]) -> Reply:
    """As EC2 would."""
    serializer = EC2Serializer(get_service_model("ec2").operation_model(call.action))
    return Reply(200, serializer.serialize(result)["body"].encode())


class Emulator:
    def __init__(self) -> None:
        mends.apply()
        self._application = DomainDispatcherApplication(create_backend_app)
        self._boto3 = boto3.Session("test", "test", region_name=REGION, botocore_session=SESSION)
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def send(self, service: str, request: Request) -> Reply:
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        # Of moto's services, only SQS expects threads, and its long polls must not hold up the others.
        with nullcontext() if service == "sqs" else self._lock:
            try:
                client = Client(self._application, use_cookies=False)
                response = client.open(request.path, method=request.method, headers=headers, data=request.body)
            except Exception as error:
                return Reply(500, repr(error).encode())
        kept = {name.lower(): value for name, value in response.headers if name.lower() != "content-length"}
        return Reply(response.status_code, response.get_data(), kept)

    def call(self, service: str, operation: str, given: dict[str, Any]) -> Any:
        if service == "ssm" and "Name" in given:
            given["Name"] = writable_name(given["Name"])
        if service not in self._clients:
            self._clients[service] = self._client(service)
        result = getattr(self._clients[service], xform_name(operation))(**given)
        del result["ResponseMetadata"]
        return result

    def zone_of(self, subnet_id: str) -> str | None:
        with self._lock:
            by_zone = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].subnets
            return next((zone for zone, subnets in by_zone.items() if subnet_id in subnets), None)

    def _client(self, service: str) -> Any:
        def send(request: Any, **_: Any) -> Any:
            headers = {name.lower(): text(value) for name, value in request.headers.items()}
            path = urlsplit(request.url)._replace(scheme="", netloc="").geturl()
            reply = self.send(service, Request(request.method, path, headers, request.body or b""))
            raw = HTTPResponse(BytesIO(reply.body), preload_content=False)
            return AWSResponse(request.url, reply.status, reply.headers, raw)

        # The URL is never dialled.
        config = Config(retries={"total_max_attempts": 1})
        client = self._boto3.client(service, endpoint_url="http://localhost", config=config)
        client.meta.events.register("before-send", send)
        return client


def text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
