"""Changes to the pinned moto, where it is unlike EC2 in a way that matters, or too slow for a thousand instances."""

from typing import Any
from xml.sax.saxutils import escape

from moto.core.responses import ActionResult
from moto.ec2.exceptions import InvalidInstanceIdError
from moto.ec2.models.core import TaggedEC2Resource
from moto.ec2.models.fleets import FleetsBackend
from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS
from moto.ec2.models.instances import InstanceBackend, MetadataOptions
from moto.ec2.models.launch_templates import LaunchTemplateBackend
from moto.ec2.models.route_tables import Route
from moto.ec2.responses.amis import AmisResponse
from moto.ec2.responses.instances import InstanceResponse

MAX_DESCRIBED_IN_FULL = 50

create_bare_fleet = FleetsBackend.create_fleet
delete_known_template = LaunchTemplateBackend.delete_launch_template
describe_in_full = InstanceResponse.describe_instances


def apply() -> None:
    TaggedEC2Resource.get_tags = get_tags
    AmisResponse.register_image = register_image
    AmisResponse.enable_image_deprecation = enable_image_deprecation
    FleetsBackend.create_fleet = create_fleet
    LaunchTemplateBackend.delete_launch_template = delete_launch_template
    InstanceBackend.get_instance = get_instance
    InstanceResponse.describe_instances = describe_instances
    Route.state = property(route_state)
    # Each launch searches these, and then ignores the result.
    INSTANCE_TYPE_OFFERINGS["region"].clear()


def get_tags(resource: Any) -> list[dict[str, str]]:
    """moto searches the tags of all resources for those of one."""
    tags = resource.ec2_backend.tags.get(resource.id, {})
    return [{"resource_id": resource.id, "key": key, "value": value} for key, value in tags.items()]


def register_image(response: Any) -> Any:
    """Keeps the architecture and the tags. A location of `amazon/...` or `111122223333/...` gives the owner."""
    image = response.ec2_backend.register_image(response._get_param("Name"), response._get_param("Description", ""))
    image.architecture = response._get_param("Architecture", "x86_64")
    image.add_tags(response._parse_tag_specification().get("image", {}))
    owner = response._get_param("ImageLocation", "").partition("/")[0]
    if owner.isdigit():
        image.owner_id = owner
    elif owner:
        image.owner_id, image.owner_alias = "000000000001", owner
    return ActionResult({"ImageId": image.id})


def enable_image_deprecation(response: Any) -> Any:
    image = response.ec2_backend.amis[response._get_param("ImageId")]
    image.deprecation_time = f"{response._get_param('DeprecateAt'):%Y-%m-%dT%H:%M:%S.000Z}"
    return ActionResult({"Return": True})


def create_fleet(backend: Any, **request: Any) -> Any:
    """Gives the instances their template's security groups and metadata options."""
    name = request["launch_template_configs"][0]["LaunchTemplateSpecification"]["LaunchTemplateName"]
    data = backend.get_launch_template_by_name(name).latest_version().data
    ids = data.get("SecurityGroupIds") or data.get("NetworkInterfaces", [{}])[0].get("Groups", [])
    groups = backend.describe_security_groups(group_ids=ids) if ids else []
    fleet = create_bare_fleet(backend, **request)
    spot = [one.instance for one in fleet.spot_requests]
    for instance in spot + [one["instance"] for one in fleet.on_demand_instances]:
        instance.metadata_options = MetadataOptions(data.get("MetadataOptions"))
        if groups:
            instance.security_groups = list(groups)
    return fleet


def delete_launch_template(backend: Any, name: str, template_id: str | None) -> Any:
    """moto calls a name that it does not know a missing parameter."""
    return delete_known_template(backend, "", template_id or backend.get_launch_template_by_name(name).id)


def route_state(route: Any) -> str:
    return "blackhole" if route.instance and route.instance.state == "terminated" else "active"


def get_instance(backend: Any, instance_id: str) -> Any:
    """moto copies every reservation first."""
    for reservation in backend.reservations.values():
        for instance in reservation.instances:
            if instance.id == instance_id:
                return instance
    raise InvalidInstanceIdError(instance_id)


def describe_instances(response: Any) -> Any:
    """moto takes seconds to write out a thousand instances, so long lists get only the main fields."""
    described = describe_in_full(response)
    reservations = described.result["Reservations"]
    if sum(len(one.instances) for one in reservations) <= MAX_DESCRIBED_IN_FULL:
        return described
    items = [{"reservationId": one.id, "instancesSet": list(map(main_fields, one.instances))} for one in reservations]
    return xml({"DescribeInstancesResponse": {"reservationSet": items, "nextToken": described.result["NextToken"]}})


def main_fields(instance: Any) -> dict[str, Any]:
    return {
        "instanceId": instance.id,
        "instanceState": {"code": instance.state_code, "name": instance.state},
        "instanceType": instance.instance_type,
        "instanceLifecycle": instance.lifecycle,
        "imageId": instance.image_id,
        "placement": {"availabilityZone": instance.availability_zone},
        "subnetId": instance.subnet_id,
        "privateIpAddress": instance.private_ip,
        "privateDnsName": instance.private_dns_name,
        "ipAddress": instance.public_ip,
        "groupSet": [{"groupId": group.id} for group in instance.security_groups],
        "launchTime": f"{instance.launch_time:%Y-%m-%dT%H:%M:%S.000Z}",
        "tagSet": [{"key": tag["key"], "value": tag["value"]} for tag in instance.get_tags()],
    }


def xml(value: Any) -> str:
    if isinstance(value, dict):
        return "".join(f"<{name}>{xml(member)}</{name}>" for name, member in value.items() if member is not None)
    return "".join(f"<item>{xml(item)}</item>" for item in value) if isinstance(value, list) else escape(str(value))
