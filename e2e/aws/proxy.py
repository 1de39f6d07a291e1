"""Stands between the product and moto."""

import base64
import json
import threading
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import checks
import market
from emulator import Emulator, serialize, writable_name
from faults import Faults
from pages import Pages, parse
from wire import Call, Refusal, Reply, Request

MAX_USER_DATA = 16384
MAX_FILTER_VALUES = 200
MAX_TOKEN = 64


class Proxy:
    def __init__(self, emulator: Emulator, credentials: Any) -> None:
        self.emulator, self.faults = emulator, Faults()
        self.violations: list[str] = []
        self._credentials = credentials
        self._pages = Pages()
        self._calls: dict[str, int] = defaultdict(int)
        self._fleets: dict[str, tuple[Call, Reply]] = {}
        self._hidden_until: dict[str, float] = {}
        self._counting, self._launching = threading.Lock(), threading.Lock()

    def calls(self, action: str) -> int:
        return self._calls[action]

    def take_violations(self) -> list[str]:
        taken, self.violations = self.violations, []
        return taken

    def handle(self, request: Request) -> Reply | None:
        """None stands for a reply that is lost."""
        service, status, code = "ec2", 403, "SignatureDoesNotMatch"
        try:
            service = checks.service_of(request)
            checks.check_signature(request, self._credentials)
            status, code = 400, "ValidationError"
            call = checks.decode(service, request)
        except checks.Violation as violation:
            self.violations.append(f"{service}: {violation}")
            return Refusal(status, code, str(violation)).reply(service)
        try:
            with self._counting:
                self._calls[call.action] += 1
                self.faults.admit(call)
                is_lost = self.faults.loses_reply(call.action)
            check_limits(call)
            size = self.faults.page_size
            reply = self._pages.following(call, size) or self._pages.cut(call, self._answer(call, request), size)
        except Refusal as refusal:
            return refusal.reply(service)
        if reply.status >= 500:
            self.violations.append(f"moto failed at {call.action} of {call.input}")
        return None if is_lost else reply

    def _answer(self, call: Call, request: Request) -> Reply:
        match call.action:
            case action if action in market.LISTS:
                return serialize(call, market.LISTS[action]())
            case "GetProducts":
                return self._products(call)
            case "GetParameter":
                body = json.dumps(call.input | {"Name": writable_name(call.input["Name"])}).encode()
                return self.emulator.send(call.service, replace(request, body=body))
            case "CreateFleet":
                with self._launching:
                    return self._launch_once(call, request)
            case "DescribeInstances":
                with self._launching:
                    return self._without_hidden(self.emulator.send(call.service, request))
        return self.emulator.send(call.service, request)

    def _products(self, call: Call) -> Reply:
        products, start = market.products(call.input.get("Filters", [])), int(call.input.get("NextToken", 0))
        end = start + min(self.faults.page_size, call.input.get("MaxResults", 100))
        page = {"PriceList": products[start:end], **({"NextToken": str(end)} if end < len(products) else {})}
        return Reply(200, json.dumps(page).encode())

    def _launch_once(self, call: Call, request: Request) -> Reply:
        token = call.input.get("ClientToken")
        if token in self._fleets:
            first, reply = self._fleets[token]
            if first != call:
                raise Refusal(400, "IdempotentParameterMismatch", "the token was used with other parameters")
            return reply
        reply = self._launch(call, request)
        if token and reply.status == 200:
            self._fleets[token] = (call, reply)
        return reply

    def _launch(self, call: Call, request: Request) -> Reply:
        # moto takes the first override.
        choice = call.input["LaunchTemplateConfigs"][0]["Overrides"][0]
        lifecycle = call.input["TargetCapacitySpecification"]["DefaultTargetCapacityType"]
        zone = self.emulator.zone_of(choice["SubnetId"])
        if zone and choice.get("AvailabilityZone", zone) != zone:
            raise Refusal(400, "InvalidFleetConfig", f"{choice['SubnetId']} is in {zone}")
        if zone and self.faults.is_sold_out(choice["InstanceType"], zone, lifecycle):
            error = {
                "LaunchTemplateAndOverrides": {"Overrides": choice},
                "Lifecycle": lifecycle,
                "ErrorCode": "InsufficientInstanceCapacity",
                "ErrorMessage": f"{choice['InstanceType']} is sold out in {zone}",
            }
            return serialize(call, {"FleetId": "fleet-sold-out", "Errors": [error], "Instances": []})
        reply = self.emulator.send(call.service, request)
        if reply.status == 200:
            for launched in parse(reply).iterfind("fleetInstanceSet/item/instanceIds/item"):
                self._hidden_until[launched.text or ""] = time.monotonic() + self.faults.hidden_seconds
        return reply

    def _without_hidden(self, reply: Reply) -> Reply:
        self._hidden_until = {key: until for key, until in self._hidden_until.items() if until > time.monotonic()}
        if not self._hidden_until or reply.status != 200:
            return reply
        root = parse(reply)
        for instances in root.iterfind("reservationSet/item/instancesSet"):
            instances[:] = [one for one in instances if one.findtext("instanceId") not in self._hidden_until]
        return replace(reply, body=ElementTree.tostring(root))


def check_limits(call: Call) -> None:
    """Limits of EC2's that its model does not state."""
    if call.service != "ec2":
        return
    if len(base64.b64decode(call.input.get("LaunchTemplateData", {}).get("UserData", ""))) > MAX_USER_DATA:
        raise Refusal(400, "InvalidUserData.Malformed", f"user data is limited to {MAX_USER_DATA} bytes")
    if sum(len(one.get("Values", [])) for one in call.input.get("Filters", [])) > MAX_FILTER_VALUES:
        raise Refusal(400, "FilterLimitExceeded", f"filters are limited to {MAX_FILTER_VALUES} values")
    if len(call.input.get("ClientToken", "")) > MAX_TOKEN:
        raise Refusal(400, "InvalidParameterValue", f"a client token is limited to {MAX_TOKEN} characters")
