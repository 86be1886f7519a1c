"""This module asks AWS what instances cost. A price that AWS does not give stays unknown."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from raygge.cluster.aws.account import Account, AwsError


@dataclass(frozen=True)
class Cost:
    """These are the US dollars for an hour of the cluster's instances, or None where unknown."""

    idle: float | None
    """Only the head runs."""
    spot: float | None
    """Every worker runs, at the present spot price."""
    most: float | None
    """Every worker runs at the on-demand price, which is the most that a spot instance costs."""


def cost(account: Account, head: str, worker: str, count: int, spot: float | None) -> Cost:
    """Return the cost of a head and `count` workers, whose present spot price is `spot`."""
    idle = _on_demand(account, head)

    def with_workers(price: float | None) -> float | None:
        return None if idle is None or price is None else round(idle + count * price, 4)

    return Cost(idle, with_workers(spot), with_workers(_on_demand(account, worker)))


def spot_prices(account: Account, instance_type: str) -> dict[str, float]:
    """Return the present price in each zone that has one."""
    if account.partition == "aws-cn":  # its prices are not in dollars
        return {}
    try:
        history = account.call(
            "ec2",
            "describe_spot_price_history",
            InstanceTypes=[instance_type],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )["SpotPriceHistory"]
    except AwsError:
        return {}
    history.sort(key=lambda entry: entry["Timestamp"])
    return {entry["AvailabilityZone"]: float(entry["SpotPrice"]) for entry in history}


def _on_demand(account: Account, instance_type: str) -> float | None:
    wanted = {
        "instanceType": instance_type,
        "regionCode": account.region,
        "operatingSystem": "Linux",
        "preInstalledSw": "NA",
        "tenancy": "Shared",
        "capacitystatus": "Used",
    }
    try:
        products = account.call(
            "pricing",
            "get_products",
            ServiceCode="AmazonEC2",
            Filters=[{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in wanted.items()],
        )["PriceList"]
    except AwsError:
        return None
    prices = [
        float(rate["pricePerUnit"].get("USD", 0))
        for product in products
        for term in json.loads(product)["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
        if rate["unit"] == "Hrs"
    ]
    # Capacity that was paid for ahead is listed too, at no price.
    return max(prices, default=0) or None
