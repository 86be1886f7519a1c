"""Grid features from raw images, by a pretrained vision model."""

import contextlib
import io
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from raygge.data.importing.description import FieldFlags
from raygge.data.importing.detect import detect
from raygge.data.importing.features import Entry, Regions, Source
from raygge.data.importing.input_files import File, files_under
from raygge.data.importing.rows import ImageNames, image_file
from raygge.data.importing.tables import Embedded, is_arrow, parse, read_images, records
from raygge.data.importing.values import IMAGE_SUFFIXES, as_text, image_key
from raygge.errors import InputError, missing_extra
from raygge.progress import step

try:
    from PIL import Image, ImageOps
except ImportError as error:
    raise missing_extra("--images", error, "images") from None

SIDE, GRID = 224, 6
_BATCH_SIZE = 16
# A model with one of these settings returns tokens that it has learnt, which stand for no place.
_LEARNT_TOKENS = ("num_queries", "num_detection_tokens", "is_encoder_decoder")
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
CELLS = np.array([[x, y, x + 1, y + 1] for y, x in np.ndindex(GRID, GRID)], np.float32) / GRID


class GridEncoder:
    """Resizes a whole image to 224 px, and pools the model's last feature map to 6 x 6."""

    def __init__(self, name: str) -> None:
        try:
            import transformers
        except ImportError as error:
            raise missing_extra("--images", error, "images") from None
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            vision = getattr(config, "vision_config", config)
            if any(getattr(vision, setting, None) for setting in _LEARNT_TOKENS):
                raise ValueError("it is a detector or a decoder, whose outputs are not a grid.")
            model = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
            # Only the statistics are read, because most image processors need torchvision.
            given: dict[str, Any] = {}
            with contextlib.suppress(OSError):
                given, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(
                f"cannot load the image model {name!r}: {str(error).strip().splitlines()[0]} "
                "Give --image-model a vision transformer or a convolutional network, as a name on "
                "the Hugging Face hub or as a folder."
            ) from None
        self._model = getattr(model, "vision_model", model).to(self._device).eval()
        self._mean, self._std = (
            torch.tensor(usual if given.get(key) is None else given[key])
            .to(self._device)
            .view(-1, 1, 1)
            for key, usual in _IMAGENET.items()
        )
        ramp = [np.indices((SIDE, SIDE, 3)).sum(0).astype(np.uint8)]
        try:
            self.probe = self.encode(ramp)
            """The features of a fixed picture."""
            # A masked autoencoder returns a random choice of patches, in random order.
            if not np.allclose(self.probe, self.encode(ramp), rtol=1e-2, atol=1e-3):
                raise ValueError("its output is random")
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{name!r} gives no feature map for a {SIDE} px image ({error}). Give "
                "--image-model a vision transformer or a convolutional network."
            ) from None

    @torch.inference_mode()
    def encode(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """Return the features (B, 36, D) of B arrays (224, 224, 3) of bytes."""
        batch = torch.from_numpy(np.stack(pixels)).to(self._device).permute(0, 3, 1, 2) / 255
        states = self._model(pixel_values=(batch - self._mean) / self._std).last_hidden_state
        if states.ndim == 3:
            # (B, tokens, D): class and register tokens come before the square of patches.
            side = math.isqrt(states.shape[1])
            states = states[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        return torch.nn.functional.adaptive_avg_pool2d(states, GRID).flatten(2).mT.cpu().numpy()


class GridSource(Source):
    """Extracts the features of image files, or of images inside tables, in one pass over each."""

    def __init__(self, images: Sequence[tuple[str, Path | Embedded]], model: str) -> None:
        with step(f"Loading {model}"):
            self._images, self._encoder = images, GridEncoder(model)
        self.image_model = model
        # A name does not identify weights: a folder can be rewritten, and a hub model updated.
        self.recipe = f"{model} {np.abs(self._encoder.probe).mean():.4g}"

    def scan(self, is_wanted: Callable[[str], bool]) -> Iterator[Entry]:
        seen: dict[str, Path] = {}
        for number, (key, image) in enumerate(self._images):
            path, position = (image, 0) if isinstance(image, Path) else (image.file.path, number)
            if not is_wanted(key):
                continue
            if seen.setdefault(key, path) != path:
                raise InputError(
                    f"{seen[key]} and {path} are both image {key}, since names are compared "
                    "without endings, capitals or leading zeros. Rename or remove one."
                )
            yield Entry(self, key, path, position, GRID * GRID, self._encoder.probe.shape[2], True)

    def read(self, entries: Sequence[Entry]) -> Iterator[Regions | str]:
        files = self._open(entries)
        while loaded := [load_pixels(file) for file in itertools.islice(files, _BATCH_SIZE)]:
            pixels = [item for item in loaded if not isinstance(item, str)]
            features = iter(self._encoder.encode(pixels) if pixels else ())
            for item in loaded:
                yield item if isinstance(item, str) else Regions(next(features), CELLS)

    def _open(self, entries: Sequence[Entry]) -> Iterator[Path | IO[bytes]]:
        images = [self._images[entry.position][1] for entry in entries]
        if not (inside := [image for image in images if isinstance(image, Embedded)]):
            yield from (entry.path for entry in entries)
        for (file, column), own in itertools.groupby(inside, lambda image: image[:2]):
            yield from map(io.BytesIO, read_images(file, column, [image.row for image in own]))


def images_at(
    place: Path | None, inside: Mapping[str, Embedded]
) -> list[tuple[str, Path | Embedded]]:
    """Return the images of a folder or a table, or else those `inside` the question files."""
    if place and not any(image.file.path.is_relative_to(place) for image in inside.values()):
        if place.is_dir() or not is_arrow(File(place)):
            paths = [path for path in files_under(place) if path.suffix.lower() in IMAGE_SUFFIXES]
            if not paths:
                raise InputError(f"there are no images in {place}. Give --images a folder of them.")
            return [(image_key(path.relative_to(place).as_posix()), path) for path in paths]
        inside = _images_in(File(place))
    return [*sorted(inside.items(), key=lambda item: (str(item[1].file), item[1].row))]


def _images_in(file: File) -> dict[str, Embedded]:
    """Return the images of a table that has no questions, in which `id` is the image's."""
    content, images = parse(file), ImageNames()
    description = detect(content, FieldFlags.parse())
    for found in records(content, description, images=True):
        values = description.values(found.record)
        number = as_text(values.get("image_id", values.get("question_id")))
        images.add(image_file(values.get("image")), number, found.image)
    if not images.inside:
        raise InputError(f"{file} has no column of images. Give --images a folder of them.")
    return images.inside


def load_pixels(path: Path | IO[bytes]) -> np.ndarray | str:
    """Return an image as (224, 224, 3) bytes, or why the file is unusable."""
    image = open_rgb(path)
    if isinstance(image, str):
        return image
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def open_rgb(path: Path | IO[bytes]) -> Image.Image | str:
    """Return the upright image, or why the file is unusable."""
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
