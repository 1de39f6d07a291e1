"""New entities, in the shapes that a real Prism Central sends."""

import ipaddress
import secrets
import uuid
from typing import Any

from wire import Json, array, now, typed

GIB = 1 << 30


def ahv(name: str, /, **fields: Any) -> Json:
    return typed(f"vmm.v4.ahv.config.{name}", **fields)


def ipv4(address: str) -> Json:
    return typed("common.v1.config.IPv4Address", value=address, prefixLength=32)


def cluster(name: str, is_central: bool) -> Json:
    software = [
        typed("clustermgmt.v4.config.SoftwareMapReference", softwareType=kind, version="1")
        for kind in ("NCC", "PRISM_CENTRAL" if is_central else "NOS")
    ]
    config = typed(
        "clustermgmt.v4.config.ClusterConfigReference",
        hypervisorTypes=["$UNKNOWN" if is_central else "AHV"],
        timezone="UTC",
        clusterSoftwareMap=array(software),
        isAvailable=True,
        clusterFunction=["PRISM_CENTRAL" if is_central else "AOS"],
        clusterArch="X86_64",
    )
    return typed("clustermgmt.v4.config.Cluster", name=name, config=config)


def host(name: str, element: Json) -> Json:
    return typed(
        "clustermgmt.v4.config.Host",
        hostName=name,
        hostType="HYPER_CONVERGED",
        cluster=typed("clustermgmt.v4.config.ClusterReference", name=element["name"], uuid=element["extId"]),
        numberOfCpuCores=16,
        numberOfCpuThreads=32,
        numberOfCpuSockets=2,
        memorySizeBytes=64 * GIB,
        maintenanceState="normal",
        nodeStatus="NORMAL",
    )


def subnet(name: str, element: str, prefix: str) -> Json:
    def networking(name: str, /, **fields: Any) -> Json:
        return typed(f"networking.v4.config.{name}", **fields)

    network = ipaddress.IPv4Network(prefix)
    config = networking(
        "IPv4Config",
        ipSubnet=networking("IPv4Subnet", ip=ipv4(str(network[0])), prefixLength=network.prefixlen),
        defaultGatewayIp=ipv4(str(network[1])),
        poolList=[networking("IPv4Pool", startIp=ipv4(str(network[100])), endIp=ipv4(str(network[199])))],
    )
    addresses = [networking("IPConfig", ipv4=config)]
    return networking("Subnet", name=name, subnetType="VLAN", networkId=0, clusterReference=element, ipConfig=addresses)


def image(name: str, elements: list[str]) -> Json:
    return typed(
        "vmm.v4.content.Image", name=name, type="DISK_IMAGE", sizeBytes=2 * GIB, clusterLocationExtIds=elements
    )


def category(wanted: Json) -> Json:
    fields = {name: wanted.get(name) for name in ("key", "value", "description")}
    return typed("prism.v4.config.Category", type="USER", **fields)


def vm(wanted: Json, nics: list[Json], disks: list[Json]) -> Json:
    """It is off."""
    ext_id = str(uuid.uuid4())
    return ahv(
        "Vm",
        extId=ext_id,
        name=wanted.get("name"),
        description=wanted.get("description"),
        createTime=now(),
        updateTime=now(),
        numSockets=wanted.get("numSockets", 1),
        numCoresPerSocket=wanted.get("numCoresPerSocket", 1),
        numThreadsPerCore=wanted.get("numThreadsPerCore", 1),
        memorySizeBytes=wanted.get("memorySizeBytes", GIB),
        generationUuid=str(uuid.uuid4()),
        biosUuid=wanted.get("biosUuid", ext_id),
        categories=array([ahv("CategoryReference", extId=one["extId"]) for one in wanted.get("categories", [])]),
        customAttributes=wanted.get("customAttributes"),
        cluster=ahv("ClusterReference", extId=wanted["cluster"]["extId"]),
        hardwareClockTimezone=wanted.get("hardwareClockTimezone", "UTC"),
        machineType="PC",
        powerState="OFF",
        disks=array(disks),
        nics=array(nics),
    )


def disk(index: int, size: int) -> Json:
    ext_id = str(uuid.uuid4())
    return ahv(
        "Disk",
        extId=ext_id,
        backingInfo=ahv("VmDisk", diskExtId=ext_id, isMigrationInProgress=False, diskSizeBytes=size),
        diskAddress=ahv("DiskAddress", busType="SCSI", index=index),
    )


def nic(subnet_id: str, address: str | None, has_both_shapes: bool) -> Json:
    backing = {"macAddress": "50:6b:8d:" + secrets.token_bytes(3).hex(":"), "isConnected": True, "numQueues": 1}
    network = {
        "nicType": "NORMAL_NIC",
        "subnet": ahv("SubnetReference", extId=subnet_id),
        "vlanMode": "ACCESS",
        "ipv4Config": ahv("Ipv4Config", ipAddress=ipv4(address)) if address else None,
    }
    shapes = {"backingInfo": ahv("EmulatedNic", **backing), "networkInfo": ahv("NicNetworkInfo", **network)}
    if has_both_shapes:
        shapes["nicBackingInfo"] = ahv("VirtualEthernetNic", **backing)
        shapes["nicNetworkInfo"] = ahv("VirtualEthernetNicNetworkInfo", **network)
    return ahv("Nic", extId=str(uuid.uuid4()), **shapes)


def networks_of(nic: Json) -> list[Json]:
    """The newer shape comes first."""
    return [nic[shape] for shape in ("nicNetworkInfo", "networkInfo") if shape in nic]
