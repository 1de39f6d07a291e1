"""A few instance types, with zones and prices. moto has no prices, and takes many seconds to list its types."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES

from wire import REGION

ON_DEMAND = {
    "c5.large": 0.085,
    "c5.xlarge": 0.17,
    "c5.2xlarge": 0.34,
    "c5.metal": 4.08,
    "c6g.large": 0.068,
    "g4dn.xlarge": 0.526,
    "inf2.xlarge": 0.7582,
    "m5.large": 0.096,
    "m5.xlarge": 0.192,
    "m5.2xlarge": 0.384,
    "m5.4xlarge": 0.768,
    "m5d.large": 0.113,
    "m6g.large": 0.077,
    "m6g.xlarge": 0.154,
    "r5.large": 0.126,
    "t3.medium": 0.0416,
}
# Of the on-demand price, by zone.
SPOT_SHARE = {"a": 0.4, "b": 0.35, "c": 0.45}
NOT_IN_LAST_ZONE = ("g4dn.xlarge", "inf2.xlarge")
OFFERINGS = [(name, zone) for name in ON_DEMAND for zone in SPOT_SHARE if zone != "c" or name not in NOT_IN_LAST_ZONE]


def instance_types() -> dict[str, Any]:
    return {"InstanceTypes": [INSTANCE_TYPES[name] for name in ON_DEMAND]}


def offerings() -> dict[str, Any]:
    return {
        "InstanceTypeOfferings": [
            {"InstanceType": name, "LocationType": "availability-zone", "Location": REGION + zone}
            for name, zone in OFFERINGS
        ]
    }


def spot_history() -> dict[str, Any]:
    """Newest first, as EC2 has it. Yesterday, everything cost twice as much."""
    now = datetime.now(UTC)
    return {
        "SpotPriceHistory": [
            {
                "InstanceType": name,
                "AvailabilityZone": REGION + zone,
                "ProductDescription": "Linux/UNIX",
                "SpotPrice": f"{ON_DEMAND[name] * SPOT_SHARE[zone] * (1 + days):.6f}",
                "Timestamp": now - timedelta(days=days),
            }
            for days in (0, 1)
            for name, zone in OFFERINGS
        ]
    }


def products(filters: list[dict[str, str]]) -> list[str]:
    """Each type is also listed with Windows, for more, which the filters must leave out."""
    found = []
    for name, price in ON_DEMAND.items():
        is_metal = name.endswith(".metal")
        for system, factor in (("Linux", 1), ("Windows", 2)):
            attributes = {
                "instanceType": name,
                "regionCode": REGION,
                "operatingSystem": system,
                "preInstalledSw": "NA",
                "capacitystatus": "Used",
                "marketoption": "OnDemand",
                "tenancy": "Dedicated" if is_metal else "Shared",
                "productFamily": "Compute Instance (bare metal)" if is_metal else "Compute Instance",
            }
            if all(attributes.get(one["Field"]) == one["Value"] for one in filters):
                dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price * factor:.10f}"}}
                terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}}
                found.append(json.dumps({"product": {"attributes": attributes}, "terms": terms}))
    return found


LISTS = {
    "DescribeInstanceTypes": instance_types,
    "DescribeInstanceTypeOfferings": offerings,
    "DescribeSpotPriceHistory": spot_history,
}
