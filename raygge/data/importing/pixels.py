"""Image files, upright and in 8-bit RGB."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps


def open_rgb(path: Path | IO[bytes]) -> Image.Image | str:
    """The image, or why the file is unusable."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith(("I", "F")):
                # Scans often have 16 bits, which `convert` would clip to white.
                values = np.asarray(image, np.float32)
                values = (values - values.min()) * (255 / (np.ptp(values) or 1))
                image = Image.fromarray(values.round().astype(np.uint8))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return f"it is not a readable image ({error})"
