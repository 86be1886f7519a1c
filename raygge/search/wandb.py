"""A Weights & Biases sweep that is given as a space is refused, and shown translated."""

import math
from collections.abc import Iterator
from typing import Any

from raygge.errors import InputError
from raygge.yaml_files import dump_yaml

_SWEEP_KEYS = {"program", "method", "metric", "command", "early_terminate", "run_cap"}
_SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}


def refuse_wandb_sweep(content: dict[str, Any]) -> None:
    """Raise an error that holds the same search as a space, if `content` is a W&B sweep."""
    if not (isinstance(content.get("parameters"), dict) and content.keys() & _SWEEP_KEYS):
        return
    base, params, remarks = {}, {}, []
    for path, spec in _parameters(content["parameters"]):
        if "value" in spec:
            base[path] = spec["value"]
        elif found := _as_range(spec):
            params[path] = found
            if spec.keys() & {"q", "probabilities"}:
                remarks.append(f"{path} loses its `q` or `probabilities`, which no range has.")
        else:
            remarks.append(f"{path} is left out, since no range is like it. Add one by hand.")
    search = {"sampler": _SAMPLERS.get(str(content.get("method")), "tpe")}
    if "run_cap" in content:
        search["trials"] = content["run_cap"]
    if "early_terminate" in content:
        search["pruner"] = "hyperband"
    if "method.name" not in base | params:
        remarks.append("Name the method under `base`, or with --set method.name=NAME.")
    if isinstance(metric := content.get("metric"), dict) and "name" in metric:
        remarks.append(f"The metric is a flag, as in --objective {metric['name']}.")
    space = {"base": base, "params": params, "search": search}
    raise InputError(
        "this is a Weights & Biases (W&B) sweep. Save the same search as a space:\n\n"
        + dump_yaml({name: section for name, section in space.items() if section})
        + "".join(f"# {remark}\n" for remark in remarks)
    )


def _parameters(parameters: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the description of each parameter, including those in groups."""
    for name, spec in parameters.items():
        if not isinstance(spec, dict):
            yield f"{prefix}{name}", {"values" if isinstance(spec, list) else "value": spec}
        elif isinstance(spec.get("parameters"), dict):
            yield from _parameters(spec["parameters"], f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", spec


def _as_range(spec: dict[str, Any]) -> dict[str, Any] | None:
    """Return a parameter's distribution as a range of a space, if any range is like it."""
    if "values" in spec:
        return {"choice": spec["values"]}
    bounds: list[Any] = [spec.get("min"), spec.get("max")]
    if not all(isinstance(bound, int | float) for bound in bounds):
        return None
    # Where no distribution is named, W&B goes by the type of the bounds.
    usual = "int_uniform" if all(isinstance(bound, int) for bound in bounds) else "uniform"
    name = str(spec.get("distribution", usual)).removeprefix("q_")
    if name == "log_uniform" and max(bounds) < 700:  # its bounds are natural logarithms
        return {"log": [float(f"{math.exp(bound):.6g}") for bound in bounds]}
    # W&B rounds to a multiple of `q`, which is 1 by default.
    is_rounded = str(spec.get("distribution")).startswith("q_")
    if is_rounded and all(isinstance(x, int) for x in (*bounds, spec.get("q", 1))):
        if name == "log_uniform_values":
            return {"int": bounds, "log": True}
        if name == "uniform":
            return {"int": bounds}
    kind = {"int_uniform": "int", "uniform": "uniform", "log_uniform_values": "log"}.get(name)
    return {kind: bounds} if kind else None
