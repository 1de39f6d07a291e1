"""What stands in front of the API: logins, sessions and rate limits."""

import base64
import secrets
import time
from collections import Counter

from wire import Refusal, Request, from_gateway

COOKIES = ("NTNX_IAM_SESSION", "NTNX_MERCURY_IAM_SESSION", "NTNX_MERCURY_IAM_REFRESH_TOKEN")
SESSION_SECONDS = 15 * 60
# Requests a second, on the smallest Prism Central.
OVERALL_LIMIT = 30


class Gate:
    def __init__(self) -> None:
        self._authorization: str | None = None
        self._key: str | None = None
        # When each ends.
        self._sessions: dict[str, float] = {}
        self._limits_rates = True
        self._second = 0
        self._used: Counter[str] = Counter()
        self._throttled = 0

    def accept(self, login: list[str] | None, key: str | None) -> None:
        self._authorization = f"Basic {base64.b64encode(':'.join(login).encode()).decode()}" if login else None
        self._key = key
        self.end_sessions()

    def end_sessions(self) -> None:
        self._sessions = {}

    def limit_rates(self, limits: bool) -> None:
        self._limits_rates = limits

    def throttled(self) -> int:
        return self._throttled

    def log_in(self, request: Request, headers: list[tuple[str, str]]) -> str:
        """Returns how the client proved who it is."""
        cookies = dict(pair.strip().partition("=")[::2] for pair in request.headers.get("cookie", "").split(";"))
        if self._sessions.get(cookies.get(COOKIES[0], ""), 0) > time.monotonic():
            return "session"
        if self._key and request.headers.get("x-ntnx-api-key") == self._key:
            login = "key"
        elif self._authorization and request.headers.get("authorization") == self._authorization:
            login = "basic"
        else:
            raise Refusal(from_gateway(401, "Authentication required."))
        session = secrets.token_hex()
        self._sessions[session] = time.monotonic() + SESSION_SECONDS
        headers += [("set-cookie", f"{name}={session}; Path=/; Secure; HttpOnly") for name in COOKIES]
        return login

    def pace(self, operation: str, limit: int, headers: list[tuple[str, str]]) -> None:
        second, milliseconds = divmod(int(time.monotonic() * 1000), 1000)
        if second != self._second or not self._limits_rates:
            self._second, self._used = second, Counter()
        budgets = {"x-ratelimit": ("", OVERALL_LIMIT), "x-api-ratelimit": (operation, limit)}
        is_over = any(self._used[name] >= most for name, most in budgets.values())
        for prefix, (name, most) in budgets.items():
            self._used[name] += not is_over
            left = most - self._used[name]
            figures = {"limit": most, "remaining": left, "reset": 0 if left else 1000 - milliseconds}
            headers += [(f"{prefix}-{what}", str(figure)) for what, figure in figures.items()]
        headers.append(("x-api-ratelimit-refresh-period-seconds", "1"))
        if is_over:
            self._throttled += 1
            raise Refusal(from_gateway(429, "Too many requests."))
