"""The nodes that a cluster can start, and what AWS's GPU machines among them offer and cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

_BYTES_PER_FLOP = 0.02
"""The memory traffic of HQD-EM's step, beside its matrix products."""
_SHORT_OF_PEAK = 1.3
_LEAST_STEP_SECONDS = 0.02
"""The host needs about this long to launch a step's kernels."""


@dataclass(frozen=True)
class Card:
    """A model of GPU, for estimates that are made before any node has started."""

    name: str
    teraflops: float
    """The maker's figure for dense TF32, or for float32 on a card that lacks it."""
    gigabytes_a_second: float

    def step_seconds(self, flops: float) -> float:
        products = flops / (self.teraflops * 1e12)
        traffic = flops * _BYTES_PER_FLOP / (self.gigabytes_a_second * 1e9)
        return max(_LEAST_STEP_SECONDS, _SHORT_OF_PEAK * (products + traffic))


_CARDS = {
    "g4dn": Card("T4", 8, 320),
    "g5": Card("A10G", 35, 600),
    "g6": Card("L4", 60, 300),
    "g6e": Card("L40S", 183, 864),
    "p4d": Card("A100", 156, 1555),
    "p5": Card("H100", 495, 3350),
}
# On demand, in us-east-1. `raygge aws` asks for today's prices, which a head may not read.
_SIZES = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge", "24xlarge", "48xlarge")
_USD_AN_HOUR = {
    "g4dn": (0.526, 0.752, 1.204, 2.176, 3.912, 4.352),
    "g5": (1.006, 1.212, 1.624, 2.448, 5.672, 4.096, 8.144, 16.288),
    "g6": (0.805, 0.978, 1.323, 2.014, 4.602, 3.397, 6.675, 13.35),
    "g6e": (1.861, 2.242, 3.004, 4.529, 10.493, 7.577, 15.066, 30.131),
}
_GIB_PER_CPU = {"g4dn": 4, "g5": 4, "g6": 4, "g6e": 8}


@dataclass(frozen=True)
class NodeType:
    """One of the `available_node_types` of a cluster file."""

    instance_type: str = ""
    """AWS's name for the machine. It is empty on another cloud."""
    cpus: float = 0
    gpus: float = 0
    min_workers: int = 0
    max_workers: int | None = None

    @property
    def card(self) -> Card:
        """An unknown machine is taken to have the cards of the shipped cluster file."""
        return _CARDS.get(self._family, _CARDS["g5"])

    @property
    def usd_per_gpu_hour(self) -> float | None:
        prices = dict(zip(_SIZES, _USD_AN_HOUR.get(self._family, ()), strict=False))
        price = prices.get(self.instance_type.partition(".")[2])
        return price and price / self.gpus

    @property
    def memory_bytes(self) -> float | None:
        share = _GIB_PER_CPU.get(self._family)
        return share and share * self.cpus * 2**30

    @property
    def _family(self) -> str:
        return self.instance_type.partition(".")[0]


@dataclass(frozen=True)
class LaunchConfig:
    """What a head knows of how its cluster was started."""

    node_types: Sequence[NodeType] = ()
    max_workers: int = 0
    is_launched: bool = False
    """Whether an autoscaler started the head. KubeRay's does so, and leaves no cluster file."""

    @classmethod
    def of(cls, cluster_file: dict[str, Any], is_launched: bool = False) -> Self:
        """Take only what is needed from the file, since the rest may hold keys."""
        node_types = [
            NodeType(
                instance_type=kind.get("node_config", {}).get("InstanceType") or "",
                cpus=kind.get("resources", {}).get("CPU", 0),
                gpus=kind.get("resources", {}).get("GPU", 0),
                min_workers=kind.get("min_workers", 0),
                max_workers=kind.get("max_workers"),
            )
            for kind in cluster_file.get("available_node_types", {}).values()
        ]
        return cls(node_types, cluster_file.get("max_workers") or 0, is_launched)

    @property
    def min_workers(self) -> int:
        return sum(kind.min_workers for kind in self.node_types)

    @property
    def gpu_node_type(self) -> NodeType:
        """The first kind of GPU worker, or an unknown machine if the file has none."""
        return next((kind for kind in self.node_types if kind.gpus), NodeType(gpus=1))
