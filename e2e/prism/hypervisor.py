"""What tasks do to VMs."""

import base64
import ipaddress
import itertools
from collections.abc import Iterator

import entities
from entities import ahv, ipv4, networks_of
from faults import Faults
from store import Store, at
from tasks import Failure, out_of_memory
from wire import Json, now

ELEMENTS = ("pe-a", "pe-b")
NETWORK = "198.51.100.0/24"
# What a guest gets from the site's own DHCP server, where Prism does not manage the subnet.
LEASES = ("198.51.100.200", "198.51.100.249")


class Hypervisor:
    def __init__(self, store: Store, faults: Faults, has_both_nic_shapes: bool) -> None:
        self._store, self._faults, self._has_both_nic_shapes = store, faults, has_both_nic_shapes
        self._cloud_init: dict[str, Json] = {}
        # Addresses are handed out in turn, so that one that was just freed rests.
        self._turn = itertools.count()

    def furnish(self) -> None:
        self._store.put("Cluster", entities.cluster("Central (test)", is_central=True))
        elements = [entities.cluster(name, is_central=False) for name in ELEMENTS]
        for element, ext_id in zip(elements, self._store.put_all("Cluster", elements), strict=True):
            self._store.put_all("Host", [entities.host(f"{element['name']}-{number}", element) for number in (1, 2)])
            self._store.put("Subnet", entities.subnet("lan", ext_id, NETWORK))
        self._store.put("Image", entities.image("debian", [element["extId"] for element in elements]))

    def vm_like(self, name: str, element: str, addresses: list[str]) -> Json:
        element = self._store.id_of("Cluster", element)
        subnets = (one["extId"] for one in self._store.all("Subnet") if one.get("clusterReference") == element)
        subnet = next(subnets, "00000000-0000-4000-8000-000000000000")
        nics = [entities.nic(subnet, address, self._has_both_nic_shapes) for address in addresses]
        vm = entities.vm({"name": name, "cluster": {"extId": element}}, nics, [entities.disk(0, 40 * entities.GIB)])
        hosts = [{"host": ahv("HostReference", extId=host["extId"])} for host in self._hosts_of(element)]
        return vm | {"powerState": "ON"} | (hosts[0] if hosts else {})

    def sent_to_guest(self, vm: str, path: str) -> str:
        return base64.b64decode(at(self._cloud_init[vm], path), validate=True).decode()

    def create(self, wanted: Json) -> Json:
        element = self._existing("Cluster", at(wanted, "cluster/extId"))
        if "PRISM_CENTRAL" in (at(element, "config/clusterFunction") or []):
            raise Failure("Prism Central itself runs no VMs.")
        for category in wanted.get("categories", []):
            self._existing("Category", category.get("extId"))
        disks = [self._disk(index, disk) for index, disk in enumerate(wanted.get("disks", []))]
        vm = entities.vm(wanted, [self._nic(nic, element["extId"]) for nic in wanted.get("nics", [])], disks)
        self._cloud_init[self._store.put("Vm", vm)] = at(wanted, "guestCustomization/config")
        if self._faults.hides_new_vms:
            self._faults.hidden_vms.add(vm["extId"])
        return vm

    def power_on(self, ext_id: str) -> Json:
        vm = self._vm(ext_id)
        if vm.get("powerState") == "ON":
            raise Failure("The VM is on already.", legacy_name="InvalidVmState")
        host = max(self._hosts_of(at(vm, "cluster/extId")), key=self._free_memory, default=None)
        if host is None or self._free_memory(host) < vm.get("memorySizeBytes", 0):
            raise out_of_memory()
        for networks in map(networks_of, vm.get("nics", [])):
            if networks and "ipv4Config" not in networks[0]:
                learned = ahv("Ipv4Info", learnedIpAddresses=[ipv4(self._free_address(*LEASES))])
                for network in networks:
                    network.setdefault("ipv4Info", learned)
        vm.update(powerState="ON", host=ahv("HostReference", extId=host["extId"]), updateTime=now())
        return vm

    def power_off(self, ext_id: str) -> Json:
        self._vm(ext_id)
        self._store.patch("Vm", ext_id, {"powerState": "OFF", "host": None, "updateTime": now()})
        return self._vm(ext_id)

    def delete(self, ext_id: str) -> Json:
        vm = self._vm(ext_id)
        self._store.remove("Vm", ext_id)
        return vm

    def _disk(self, index: int, wanted: Json) -> Json:
        image = at(wanted, "backingInfo/dataSource/reference/imageExtId")
        least = self._existing("Image", image).get("sizeBytes", 1) if image else 1
        size = at(wanted, "backingInfo/diskSizeBytes") or least
        if size < least:
            raise Failure(f"A disk of {size} bytes is smaller than its image.")
        return entities.disk(index, size)

    def _nic(self, wanted: Json, element: str) -> Json:
        subnet = self._existing("Subnet", at(networks_of(wanted), "0/subnet/extId"))
        elements = [subnet.get("clusterReference"), *subnet.get("clusterReferenceList", [])]
        if subnet.get("subnetType") != "OVERLAY" and element not in elements:
            raise Failure(f"Subnet {subnet['extId']} is not on cluster {element}.")
        pool = at(subnet, "ipConfig/0/ipv4/poolList/0")
        address = self._free_address(at(pool, "startIp/value"), at(pool, "endIp/value")) if pool else None
        return entities.nic(subnet["extId"], address, self._has_both_nic_shapes)

    def _free_address(self, first: str, last: str) -> str:
        start, end = (int(ipaddress.IPv4Address(address)) for address in (first, last))
        size, taken = end - start + 1, set(self._addresses())
        for turn in itertools.islice(self._turn, size):
            if (address := str(ipaddress.IPv4Address(start + turn % size))) not in taken:
                return address
        raise Failure("The subnet has no free address.")

    def _addresses(self) -> Iterator[str]:
        for nic in (nic for vm in self._store.all("Vm") for nic in vm.get("nics", [])):
            for path in ("0/ipv4Config/ipAddress/value", "0/ipv4Info/learnedIpAddresses/0/value"):
                yield at(networks_of(nic), path)

    def _hosts_of(self, element: str) -> list[Json]:
        return [host for host in self._store.all("Host") if at(host, "cluster/uuid") == element]

    def _free_memory(self, host: Json) -> int:
        guests = (vm for vm in self._store.all("Vm") if at(vm, "host/extId") == host["extId"])
        return int(host.get("memorySizeBytes", 0) - sum(vm.get("memorySizeBytes", 0) for vm in guests))

    def _vm(self, ext_id: str) -> Json:
        if vm := self._store.get("Vm", ext_id):
            return vm
        raise Failure(f"VM {ext_id} is not found.", "VMM-30100", "VM_NOT_FOUND")

    def _existing(self, kind: str, ext_id: str) -> Json:
        if entity := self._store.get(kind, ext_id):
            return entity
        raise Failure(f"{kind} {ext_id} is not found.")
