"""Checks the fake itself, with Nutanix's SDK as its client and against recordings of a real Prism Central.

Usage: checks.py PORT CERTIFICATE_FILE USERNAME PASSWORD API_KEY RECORDINGS CLASS

The fake must be furnished, and have no VMs.
"""

import base64
import http.client
import json
import logging
import re
import ssl
import sys
import unittest
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import ntnx_clustermgmt_py_client as clustermgmt
import ntnx_networking_py_client as networking
import ntnx_prism_py_client as prism
import ntnx_vmm_py_client as vmm

import judge
from store import at
from wire import Json

PORT, CERTIFICATE, USERNAME, PASSWORD, API_KEY, RECORDINGS, CLASS = sys.argv[1:]
VMS = "/api/vmm/v4.0/ahv/config/vms"


def client(sdk: Any, password: str = PASSWORD) -> Any:
    settings = sdk.Configuration()
    settings.host, settings.port, settings.root_ca_certificate_file = "127.0.0.1", int(PORT), CERTIFICATE
    settings.username, settings.password, settings.max_retry_attempts = USERNAME, password, 0
    return sdk.ApiClient(settings)


def send(method: str, path: str, body: Any = None, **headers: str) -> tuple[int, dict[str, str], Any]:
    """For what the SDK would not send, or does not show."""
    tls = ssl.create_default_context(cafile=CERTIFICATE)
    connection = http.client.HTTPSConnection("127.0.0.1", int(PORT), context=tls)
    usual = {"x_ntnx_api_key": API_KEY, "ntnx_request_id": str(uuid.uuid4()), "content_type": "application/json"}
    sent = {name.replace("_", "-"): value for name, value in (usual | headers).items() if value}
    connection.request(method, quote(path, safe="/?&="), None if body is None else json.dumps(body), sent)
    reply = connection.getresponse()
    answer = reply.status, dict(reply.getheaders()), json.loads(reply.read())
    connection.close()
    return answer


def finished(accepted: Json) -> Any:
    return send("GET", f"/api/prism/v4.0/config/tasks/{accepted['data']['extId']}")[2]["data"]


def plain_vm(name: str = "plain") -> Json:
    subnet = send("GET", "/api/networking/v4.0/config/subnets")[2]["data"][0]
    nic = {"networkInfo": {"subnet": {"extId": subnet["extId"]}}}
    disk = {"backingInfo": {"$objectType": "vmm.v4.ahv.config.VmDisk", "diskSizeBytes": 1 << 30}}
    return {"name": name, "cluster": {"extId": subnet["clusterReference"]}, "nics": [nic], "disks": [disk]}


def create(wanted: Json) -> str:
    return f"{VMS}/{finished(send('POST', VMS, wanted)[2])['entitiesAffected'][-1]['extId']}"


def power_on(vm: str) -> Any:
    return finished(send("POST", f"{vm}/$actions/power-on", if_match=send("GET", vm)[1]["etag"])[2])


class Sdk(unittest.TestCase):
    """Against v4.2, since the SDK does not negotiate anything older."""

    def setUp(self) -> None:
        self.vms, self.tasks = vmm.VmApi(client(vmm)), prism.TasksApi(client(prism))

    def outcome(self, accepted: Any) -> Any:
        self.assertIsInstance(accepted.data, vmm.TaskReference)
        task = self.tasks.get_task_by_id(accepted.data.ext_id).data
        self.assertIsInstance(task, prism.Task)
        return task

    def test_a_vm_is_created_powered_on_listed_and_deleted(self) -> None:
        [element] = clustermgmt.ClustersApi(client(clustermgmt)).list_clusters(_filter="name eq 'pe-b'").data
        [image] = vmm.ImagesApi(client(vmm)).list_images(_filter="name eq 'debian'").data
        on_element = f"name eq 'lan' and clusterReference eq '{element.ext_id}'"
        [subnet] = networking.SubnetsApi(client(networking)).list_subnets(_filter=on_element).data
        categories = prism.CategoriesApi(client(prism))
        category = categories.create_category(prism.Category(key="team", value="web")).data
        source = vmm.DataSource(reference=vmm.ImageReference(image_ext_id=image.ext_id))
        network = vmm.VirtualEthernetNicNetworkInfo(subnet=vmm.SubnetReference(ext_id=subnet.ext_id))
        script = vmm.Userdata(value=base64.b64encode(b"#cloud-config\n").decode())
        wanted = vmm.AhvConfigVm(
            name="it's mine",
            memory_size_bytes=4 << 30,
            cluster=vmm.AhvConfigClusterReference(ext_id=element.ext_id),
            categories=[vmm.AhvConfigCategoryReference(ext_id=category.ext_id)],
            disks=[vmm.AhvConfigDisk(backing_info=vmm.AhvConfigVmDisk(disk_size_bytes=40 << 30, data_source=source))],
            nics=[vmm.AhvConfigNic(nic_network_info=network)],
            guest_customization=vmm.GuestCustomizationParams(config=vmm.CloudInit(cloud_init_script=script)),
        )
        affected = self.outcome(self.vms.create_vm(wanted)).entities_affected
        [ext_id] = [one.ext_id for one in affected if one.rel == "vmm:ahv:config:vm"]
        self.assertEqual(self.vms.api_client.negotiated_version, "v4.2")

        off = self.vms.get_vm_by_id(ext_id)
        self.assertEqual((off.data.power_state, off.data.host), ("OFF", None))
        self.assertEqual(self.outcome(self.vms.power_on_vm(ext_id, if_match=etag(off))).status, "SUCCEEDED")
        [on] = self.vms.list_vms(_filter="name eq 'it''s mine'").data
        self.assertIsInstance(on, vmm.AhvConfigVm)
        self.assertIsInstance(on.nics[0].nic_network_info, vmm.VirtualEthernetNicNetworkInfo)
        self.assertEqual(on.nics[0].nic_network_info.ipv4_config, on.nics[0].network_info.ipv4_config)
        host = clustermgmt.ClustersApi(client(clustermgmt)).get_host_by_id(element.ext_id, on.host.ext_id).data
        self.assertEqual((on.power_state, host.cluster.name), ("ON", "pe-b"))
        done = f"entitiesAffected/any(a:a/extId eq '{ext_id}') and (status eq Prism.Config.TaskStatus'SUCCEEDED')"
        self.assertEqual(len(self.tasks.list_tasks(_filter=done).data), 2)

        with self.assertRaises(vmm.rest.ApiException) as stale:
            self.vms.delete_vm_by_id(ext_id, if_match=etag(off))
        self.assertEqual(stale.exception.status, 412)
        deleted = self.vms.delete_vm_by_id(ext_id, if_match=etag(self.vms.get_vm_by_id(ext_id)))
        self.assertEqual(self.outcome(deleted).status, "SUCCEEDED")
        with self.assertRaises(vmm.rest.ApiException) as gone:
            self.vms.get_vm_by_id(ext_id)
        [why] = self.vms.api_client.deserialize(
            json.loads(gone.exception.body), vmm.AhvConfigGetVmApiResponse
        ).data.error
        self.assertEqual((gone.exception.status, why.code, why.error_group), (404, "VMM-30100", "VM_NOT_FOUND"))
        categories.delete_category_by_id(category.ext_id)
        self.assertIsNone(categories.list_categories(_filter="key eq 'team' and value eq 'web'").data)

    def test_pages_cover_a_list_once(self) -> None:
        clusters = clustermgmt.ClustersApi(client(clustermgmt))
        pages = [clusters.list_hosts(_page=number, _limit=3, _orderby="hostName desc") for number in range(3)]
        names = [[host.host_name for host in page.data or []] for page in pages]
        self.assertEqual(names, [["pe-b-2", "pe-b-1", "pe-a-2"], ["pe-a-1"], []])
        self.assertEqual({page.metadata.total_available_results for page in pages}, {4})

    def test_a_wrong_password_is_refused(self) -> None:
        with self.assertRaises(vmm.rest.ApiException) as refused:
            vmm.VmApi(client(vmm, "wrong")).list_vms()
        self.assertEqual(refused.exception.status, 401)

    def test_every_reply_fits_its_model(self) -> None:
        vm = create(plain_vm())
        self.assertEqual([power_on(vm)["status"] for _ in range(2)], ["SUCCEEDED", "FAILED"])
        send("POST", "/api/prism/v4.2/config/categories", {"key": "a", "value": "b"})
        for path, model in {
            "vmm/v4.2/ahv/config/vms": "vmm.v4.ahv.config.ListVms",
            "vmm/v4.2/ahv/config/vms?$limit=0": "vmm.v4.ahv.config.ListVms",
            f"vmm/v4.2/ahv/config/vms/{uuid.uuid4()}": "vmm.v4.ahv.config.GetVm",
            "vmm/v4.2/content/images": "vmm.v4.content.ListImages",
            "clustermgmt/v4.2/config/clusters": "clustermgmt.v4.config.ListClusters",
            "clustermgmt/v4.2/config/hosts": "clustermgmt.v4.config.ListHosts",
            "networking/v4.2/config/subnets": "networking.v4.config.ListSubnets",
            "prism/v4.2/config/categories": "prism.v4.config.ListCategories",
            "prism/v4.2/config/tasks": "prism.v4.config.ListTasks",
        }.items():
            reply = send("GET", f"/api/{path}")[2]
            self.assertIn("data", reply, path)
            self.assertEqual(judge.faults(f"{model}ApiResponse", reply), [], path)


class Strictness(unittest.TestCase):
    """Against v4.0."""

    def test_bodies_that_the_sdk_would_not_send_are_refused(self) -> None:
        newer = {"nicNetworkInfo": {"$objectType": "vmm.v4.ahv.config.VirtualEthernetNicNetworkInfo"}}
        cloud_init = {"$objectType": "vmm.v4.ahv.config.CloudInit"}
        cases: list[tuple[Json, str]] = [
            ({"numSocket": 2}, "no such field"),
            ({"num_sockets": 2}, "no such field"),
            ({"numSockets": "2"}, "is no int"),
            ({"numSockets": 0}, "greater than or equal to `1`"),
            ({"description": None}, "is no str"),
            ({"name": "x" * 81}, "less than or equal to `80`"),
            ({"cluster": {"extId": "pe-a"}}, "pattern"),
            ({"cluster": {}}, "cluster is missing"),
            ({"machineType": "pc"}, "is no vmm.v4.ahv.config.MachineType"),
            ({"disks": [{"backingInfo": {"diskSizeBytes": 1}}]}, "selects no variant"),
            ({"nics": [newer]}, "v4.0 has no nicNetworkInfo"),
            ({"guestCustomization": {"config": cloud_init | {"metadata": "{}"}}}, "not base64"),
        ]
        for fields, why in cases:
            status, _, reply = send("POST", VMS, plain_vm() | fields)
            self.assertEqual(status, 400, fields)
            self.assertIn(why, at(reply, "data/error/validationErrorMessages/0/message"))
        self.assertEqual(send("POST", "/api/prism/v4.0/config/categories", {"key": "a/b", "value": "c"})[0], 400)

    def test_bad_queries_and_unserved_versions_are_refused(self) -> None:
        filters = [
            "biosUuid eq 'x'",
            "name eq 'it's'",
            "name eq x",
            "name = 'x'",
            "(name eq 'x'",
            "name eq 'x' and",
            "",
        ]
        queries = ["$limit=101", "$page=-1", "$select=nic", "$select=customAttributes", "limit=1", "$orderby=x"]
        for query in queries + [f"$filter={one}" for one in filters]:
            self.assertEqual(send("GET", f"{VMS}?{query}")[0], 400, query)
        self.assertEqual(send("GET", VMS.replace("v4.0", "v4.2"))[0], 404)
        self.assertEqual(send("OPTIONS", "/api/vmm/unversioned/info")[0], 404)

    def test_a_change_needs_a_request_id_the_etag_and_no_body(self) -> None:
        vm = create(plain_vm())
        action, current = f"{vm}/$actions/power-on", send("GET", vm)[1]["etag"]
        self.assertEqual(send("POST", action, if_match=current, ntnx_request_id="")[0], 400)
        self.assertEqual(send("POST", action, {}, if_match=current)[0], 400)
        self.assertEqual(send("POST", action)[0], 428)
        self.assertEqual([send("DELETE", vm, if_match=tag)[0] for tag in ("*", f'"{current}"')], [412, 412])
        self.assertEqual(send("POST", action, if_match=current)[0], 202)

    def test_a_repeated_request_id_gets_the_first_task(self) -> None:
        request_id = str(uuid.uuid4())
        first, second = (send("POST", VMS, plain_vm("once"), ntnx_request_id=request_id)[2] for _ in range(2))
        self.assertEqual((first, finished(first)["status"]), (second, "SUCCEEDED"))
        self.assertEqual(len(send("GET", f"{VMS}?$filter=startswith(name,'onc')")[2]["data"]), 1)

    def test_what_the_cluster_lacks_fails_the_task(self) -> None:
        other = send("GET", "/api/networking/v4.0/config/subnets")[2]["data"][1]["clusterReference"]
        for fields in ({"cluster": {"extId": other}}, {"categories": [{"extId": str(uuid.uuid4())}]}):
            self.assertEqual(finished(send("POST", VMS, plain_vm() | fields)[2])["status"], "FAILED")
        huge = create(plain_vm() | {"memorySizeBytes": 65 << 30})
        self.assertIn("NoHostResources", power_on(huge)["legacyErrorMessage"])
        self.assertEqual(send("GET", huge)[2]["data"]["powerState"], "OFF")


class RateLimits(unittest.TestCase):
    def test_a_third_list_of_vms_in_a_second_is_refused(self) -> None:
        replies = (send("GET", VMS) for _ in range(1000))
        headers = next(headers for status, headers, _ in replies if status == 429)
        self.assertEqual((headers["x-api-ratelimit-limit"], headers["x-api-ratelimit-remaining"]), ("2", "0"))
        self.assertEqual(send("GET", "/api/clustermgmt/v4.0/config/hosts")[0], 200)


class Recordings(unittest.TestCase):
    """Against v4.0, as they are."""

    def test_replies_have_the_recorded_headers_and_no_other_shapes(self) -> None:
        vm = create(plain_vm() | {"description": "some"})
        power_on(vm)
        own = {"vms": vm.split("/")[-1], "clusters": plain_vm()["cluster"]["extId"]}
        recordings = [json.loads(file.read_text()) for file in Path(RECORDINGS).glob("*.json")]
        self.assertEqual(len(recordings), 6)
        for recording in recordings:
            path = re.sub(r"(\w+)/[-0-9a-f]{36}$", lambda found: f"{found[1]}/{own[found[1]]}", recording["path"])
            status, headers, body = send(recording["method"], path)
            self.assertEqual(status, recording["status"], path)
            self.assertEqual(recording["responseHeaders"].keys() - headers.keys(), set(), path)
            # One VM has only some of the fields that VMs have.
            known = {part for other in recordings for part in shape(other["body"])}
            self.assertEqual(set(shape(body)) - known, set(), path)
            if "data" in recording["body"]:
                self.assertEqual(body.keys(), recording["body"].keys(), path)
            if "metadata" in recording["body"]:
                limit = "x-api-ratelimit-limit"
                self.assertEqual(headers[limit], recording["responseHeaders"][limit], path)
            if "etag" in headers:
                self.assertEqual(headers["etag"].split(":")[0], recording["responseHeaders"]["etag"].split(":")[0])

    def test_the_judge_accepts_real_vms_and_the_sdk_s_own_body(self) -> None:
        [listed] = Path(RECORDINGS).glob("*-config-vms.json")
        self.assertEqual(
            judge.faults("vmm.v4.ahv.config.ListVmsApiResponse", json.loads(listed.read_text())["body"]), []
        )
        body = json.loads(Path(RECORDINGS, "../sdk-generated/create-vm-request.json").read_text())
        self.assertEqual(judge.faults_of_body("vmm.v4.ahv.config.Vm", body), [])


def etag(reply: Any) -> str:
    return str(vmm.ApiClient.get_etag(reply))


def shape(value: Any, path: str = "") -> Iterator[str]:
    """The path and type of every value. An entity's paths start with its own type, whether it is alone or listed."""
    if isinstance(value, dict):
        path = value.get("$objectType", path) if path in (".data", ".data[]") else path
        for name, inner in value.items():
            yield from shape(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from shape(item, f"{path}[]")
    else:
        yield f"{path}: {value if path.endswith(('$objectType', '$fv')) else type(value).__name__}"


if __name__ == "__main__":
    # The SDK logs each refusal, and some of its log calls are faulty.
    logging.disable()
    unittest.main(argv=["checks", CLASS])
