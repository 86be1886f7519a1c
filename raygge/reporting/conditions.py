"""The data and the recipe behind a folder's scores, in words."""

from raygge.analysis.findings import Findings
from raygge.reporting.document import counted, joined


def data_name(found: Findings) -> str:
    """Return what the user calls the dataset, or its fingerprint if the folder does not say."""
    return found.data_name or f"dataset {found.fingerprint}"


def dev_share(found: Findings) -> str:
    """Return the share of the test images that became dev, or nothing."""
    return f"{100 * found.dev_from_test:g}% of test as dev" if found.dev_from_test else ""


def epochs(found: Findings) -> str:
    """Return the rows' `train.epochs`, or the leading trials' if there is no row yet."""
    runs = [found.settings.get(row["name"], {}) for row in found.results]
    runs = runs or [search.winner.settings for search in found.searches if search.winner]
    if not (counts := sorted({run["train.epochs"] for run in runs if "train.epochs" in run})):
        return ""
    return f"{counts[0]} to " * (len(counts) > 1) + counted(counts[-1], "epoch")


def recipe(found: Findings) -> list[str]:
    """Return whichever are known of the presets and the epochs."""
    presets = f"preset{'s' * (len(found.presets) > 1)} {joined(found.presets)}"
    return [text for text in (presets * bool(found.presets), epochs(found)) if text]
