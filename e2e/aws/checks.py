"""What AWS would refuse and moto lets through: a wrong signature, and input that the API model does not allow."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.serialize import create_serializer
from botocore.validate import ParamValidator

from wire import ELSEWHERE, REGION, Call, Request, model, speaks_xml

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/\d{8}/(?P<region>[^/]+)/(?P<service>[^/]+)/aws4_request, ?"
    r"SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>\w+)"
)
# From the name in a signature to botocore's.
SERVICES = {name: name for name in ("ec2", "eks", "iam", "pricing", "sqs", "ssm", "sts")}
SERVICES["elasticloadbalancing"] = "elbv2"


class Violation(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


def authorization(request: Request) -> re.Match[str]:
    found = AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    if not found or found["service"] not in SERVICES:
        raise Violation("the request is not signed for a known service")
    return found


def service_of(request: Request) -> str:
    return SERVICES[authorization(request)["service"]]


def check_signature(request: Request, credentials: Any) -> None:
    claimed = authorization(request)
    require(claimed["key"] == credentials.access_key, f"the access key {claimed['key']} is unknown")
    names = claimed["headers"].split(";")
    needed = {"host", "x-amz-date"} | {name for name in request.headers if name.startswith("x-amz-")}
    require(needed <= set(names) <= set(request.headers), f"the signed headers are {names}")
    headers = {name: request.headers[name] for name in names}
    again = AWSRequest(request.method, f"http://{headers['host']}{request.path}", headers, request.body)
    again.context["timestamp"] = headers["x-amz-date"]
    region = ELSEWHERE if claimed["region"] == ELSEWHERE else REGION
    signer = SigV4Auth(credentials, claimed["service"], region)
    expected = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
    require(claimed["signature"] == expected, f"the signature is not that of the secret key for {region}")


def decode(service: str, request: Request) -> Call:
    api, content_type = model(service), request.headers.get("content-type", "")
    if speaks_xml(service):
        require(content_type.startswith("application/x-www-form-urlencoded"), f"the content type is {content_type}")
        pairs = parse_qsl(request.body.decode(), keep_blank_values=True)
        form = dict(pairs)
        require(len(form) == len(pairs), "a parameter is given twice")
        require(form.pop("Version", None) == api.api_version, f"the version is not {api.api_version}")
        action = form.pop("Action", "")
        given = Form(api, form).read(input_shape(api, action))
    elif service == "eks":
        require(request.method == "GET" and re.fullmatch("/clusters/[^/]+", request.path), f"{request.path} is unknown")
        action, given = "DescribeCluster", {"name": unquote(request.path.removeprefix("/clusters/"))}
    else:
        prefix, _, action = request.headers.get("x-amz-target", "").partition(".")
        require(prefix == api.metadata["targetPrefix"], f"the target is {prefix}")
        expected = f"application/x-amz-json-{api.metadata['jsonVersion']}"
        require(content_type == expected, f"the content type is not {expected}")
        given = json.loads(request.body)
    shape = input_shape(api, action)
    report = ParamValidator().validate(given, shape)
    require(not report.has_errors(), f"{action}: {report.generate_report()}")
    check_bounds(given, shape, action)
    return Call(service, action, given)


def input_shape(api: Any, action: str) -> Any:
    require(action in api.operation_names, f"{api.service_name} has no action {action}")
    return api.operation_model(action).input_shape


def check_bounds(value: Any, shape: Any, path: str) -> None:
    """Enumerations and maxima, which botocore leaves to the server."""
    allowed = shape.metadata.get("enum")
    require(not allowed or value in allowed, f"{path}: {value} is not in the enumeration")
    if "max" in shape.metadata:
        size = value if isinstance(value, int | float) else len(value)
        require(size <= shape.metadata["max"], f"{path}: {size} is above {shape.metadata['max']}")
    if shape.type_name == "structure":
        for name, member in value.items():
            check_bounds(member, shape.members[name], f"{path}.{name}")
    elif shape.type_name == "list":
        for item in value:
            check_bounds(item, shape.member, path)


class Form:
    """Undoes the flattening of the query protocols, by botocore's own rules for names."""

    def __init__(self, api: Any, form: dict[str, str]) -> None:
        self.wire_name = create_serializer(api.protocol, include_validation=False)._get_serialized_name
        self.is_ec2 = api.protocol == "ec2"
        self.tree: dict[str, Any] = {}
        for key, text in form.items():
            *parents, leaf = key.split(".")
            node = self.tree
            for parent in parents:
                node = node.setdefault(parent, {})
                require(isinstance(node, dict), f"{key} is below a plain value")
            require(leaf not in node, f"{key} is above other values")
            node[leaf] = text

    def read(self, shape: Any) -> Any:
        return self.value(self.tree, shape, shape.name)

    def value(self, node: Any, shape: Any, path: str) -> Any:
        kind = shape.type_name
        require(isinstance(node, dict) == (kind in ("structure", "list")), f"{path} is not a {kind}")
        if kind == "structure":
            names = {self.wire_name(member, name): name for name, member in shape.members.items()}
            require(node.keys() <= names.keys(), f"{path} has no member {sorted(node.keys() - names.keys())}")
            return {names[key]: self.value(node[key], shape.members[names[key]], f"{path}.{key}") for key in node}
        if kind == "list":
            require(self.is_ec2 or list(node) == ["member"], f"{path} lacks .member")
            items = node if self.is_ec2 else node["member"]
            indices = [str(index + 1) for index in range(len(items))]
            require(set(items) == set(indices), f"{path} is not numbered from 1")
            return [self.value(items[index], shape.member, f"{path}.{index}") for index in indices]
        if kind == "boolean":
            require(node in ("true", "false"), f"{path} is not a boolean")
            return node == "true"
        if kind in ("integer", "long"):
            require(re.fullmatch(r"-?\d+", node), f"{path} is not an integer")
            return int(node)
        return node
