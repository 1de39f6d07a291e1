"""The ways in which AWS can be told to misbehave. Tests call the public methods."""

import time
from fnmatch import fnmatchcase

from wire import Call, Refusal, speaks_xml

READS = ("Describe", "Get", "List", "Receive")


class Faults:
    def __init__(self) -> None:
        self.page_size = 1000
        self.hidden_seconds = 0.0
        self._limit: tuple[float, float] | None = None
        # By action: the tokens, and when they were counted.
        self._buckets: dict[str, tuple[float, float]] = {}
        self._throttled = 0
        self._sold_out: list[tuple[str, ...]] = []
        self._losses: dict[str, int] = {}
        self._refuses_credentials = False
        self._denied: dict[str, bool] = {}

    def set_page_size(self, size: int) -> None:
        self.page_size = size

    def hide_new_instances(self, seconds: float) -> None:
        self.hidden_seconds = seconds

    def throttle(self, burst: float, refill: float) -> None:
        self._limit, self._buckets = (burst, refill), {}

    def throttled(self) -> int:
        return self._throttled

    def sell_out(self, *offering: str) -> None:
        self._sold_out.append(offering)

    def restock(self) -> None:
        self._sold_out = []

    def lose_replies(self, action: str, count: int) -> None:
        self._losses[action] = count

    def refuse_credentials(self, refuses: bool) -> None:
        self._refuses_credentials = refuses

    def deny(self, action: str, denies: bool) -> None:
        self._denied[action] = denies

    def admit(self, call: Call) -> None:
        is_ec2, is_xml = call.service == "ec2", speaks_xml(call.service)
        if self._refuses_credentials:
            code = "AuthFailure" if is_ec2 else "InvalidClientTokenId" if is_xml else "UnrecognizedClientException"
            raise Refusal(401 if is_ec2 else 403, code, "the credentials are not valid")
        if self._denied.get(call.action):
            code = "UnauthorizedOperation" if is_ec2 else "AccessDenied" if is_xml else "AccessDeniedException"
            raise Refusal(403, code, f"no policy allows {call.action}")
        if not call.action.startswith(READS) and not self._take_token(call.action):
            self._throttled += 1
            code = "RequestLimitExceeded" if is_ec2 else "Throttling" if is_xml else "ThrottlingException"
            raise Refusal(503 if is_ec2 else 400, code, "too many calls")

    def is_sold_out(self, *offering: str) -> bool:
        return any(all(map(fnmatchcase, offering, patterns)) for patterns in self._sold_out)

    def loses_reply(self, action: str) -> bool:
        left = self._losses.get(action, 0)
        self._losses[action] = max(left - 1, 0)
        return left > 0

    def _take_token(self, action: str) -> bool:
        if self._limit is None:
            return True
        (burst, refill), now = self._limit, time.monotonic()
        tokens, then = self._buckets.get(action, (burst, now))
        tokens = min(burst, tokens + (now - then) * refill)
        self._buckets[action] = (tokens - 1 if tokens >= 1 else tokens, now)
        return tokens >= 1
