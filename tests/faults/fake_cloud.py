"""Ray's provider of fake nodes, with a quota. The autoscaler's process imports this."""

import json
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException


class Provider(FakeMultiNodeProvider):
    """It refuses to launch while `~/no-quota` exists, and lists its nodes in `~/nodes`."""

    def create_node_with_resources_and_labels(self, *arguments):
        if Path("~/no-quota").expanduser().exists():
            raise NodeLaunchException("MaxSpotInstanceCountExceeded", "The quota is 0", None)
        super().create_node_with_resources_and_labels(*arguments)

    def non_terminated_nodes(self, tag_filters):
        Path("~/nodes").expanduser().write_text(json.dumps(len(self._nodes)))
        return super().non_terminated_nodes(tag_filters)
