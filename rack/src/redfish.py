"""Runs sushy-tools for one machine, with the files in the working directory.

Its fake driver only pretends to switch the power, so that part is replaced by the hook.
"""

import json
import threading
from pathlib import Path

import bcrypt
from sushy_tools import error
from sushy_tools.emulator.main import app
from sushy_tools.emulator.resources.systems import fakedriver

REQUESTS = {
    "On": "set power 1",
    "ForceOn": "set power 1",
    "ForceOff": "set power 0",
    "GracefulShutdown": "set shutdown 1",
    "ForceRestart": "set reset 1",
    "GracefulRestart": "set reset 1",
}
one_at_a_time = threading.Lock()


def ask(request: str) -> str:
    with one_at_a_time, Path("replies").open() as replies:
        Path("requests").write_text(f"{request}\n")
        return replies.readline().strip()


class WiredDriver(fakedriver.FakeDriver):
    def get_power_state(self, identity: str) -> str:
        return "On" if ask("get power") == "power:1" else "Off"

    def set_power_state(self, identity: str, state: str) -> None:
        if state not in REQUESTS:
            raise error.BadRequest(f"ResetType {state} is not supported")
        is_network = self.get_boot_device(identity) == "Pxe"
        ask("set boot pxe" if is_network else "set boot default")
        ask(REQUESTS[state])


def main() -> None:
    settings = json.loads(Path("redfish.json").read_text())
    # The hash is checked at every request, so it is the cheapest there is.
    hashed = bcrypt.hashpw(settings["password"].encode(), bcrypt.gensalt(4))
    Path("htpasswd").write_text(f"{settings['username']}:{hashed.decode()}\n")
    system = {"uuid": settings["uuid"], "name": "server", "nics": []}
    fakedriver.FakeDriver = WiredDriver
    app.configure(
        extra_config={
            "SUSHY_EMULATOR_AUTH_FILE": "htpasswd",
            "SUSHY_EMULATOR_FAKE_DRIVER": True,
            "SUSHY_EMULATOR_FAKE_SYSTEMS": [system],
            "SUSHY_EMULATOR_STATE_DIR": "sushy",
        }
    )
    app.run(settings["ip"], settings["port"], ssl_context=("bmc.crt", "bmc.key"))


if __name__ == "__main__":
    main()
