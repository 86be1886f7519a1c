"""Edits cluster.yaml as its comments tell a user to."""

import re

REGION, ZONE, BUCKET = "us-east-1", "us-east-1b,us-east-1a", "vqa-lab"
PLACEHOLDERS = ("name", "region", "zone", "image", "RAYGGE_STORAGE")


def edited_by_hand(text, image="ami-0123abcd", leave=None):
    """Replace each placeholder, but for the one that is named `leave`."""

    def replace(found):
        name = next(name for name in PLACEHOLDERS if name in found[1])
        values = {"name": "raygge-ada", "region": REGION, "zone": ZONE, "image": image}
        value = values.get(name) or found[1].replace("YOUR-BUCKET", BUCKET)
        return found[0] if name == leave else value

    return re.sub(r'\{EDIT: "(.*)"\}', replace, text)
