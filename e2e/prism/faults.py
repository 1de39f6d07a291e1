"""The ways in which Prism can be told to misbehave. Tests call the public methods."""

import threading
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass
class Injection:
    call: str
    # An HTTP status, or the name of a variant of `Fault` in e2e/src/prism.rs.
    fault: int | str
    times: int


class Faults:
    def __init__(self) -> None:
        self.healed = threading.Event()
        self.hidden_vms: set[str] = set()
        self.hides_new_vms = False
        self.holds_tasks = False
        self.reverses_addresses = False
        self._injections: list[Injection] = []

    def inject(self, call: str, fault: int | str, times: int) -> None:
        self._injections.append(Injection(call, fault, times))

    def heal(self) -> None:
        self.healed.set()
        self.healed, self._injections = threading.Event(), []

    def hide_new_vms(self, hides: bool) -> None:
        self.hides_new_vms = hides
        if not hides:
            self.hidden_vms.clear()

    def hold_tasks(self, holds: bool) -> None:
        self.holds_tasks = holds

    def reverse_addresses(self, reverses: bool) -> None:
        self.reverses_addresses = reverses

    def draw(self, call: str) -> int | str | None:
        for injection in self._injections:
            if injection.times > 0 and fnmatchcase(call, injection.call):
                injection.times -= 1
                return injection.fault
        return None
