"""The saved views of MLflow's runs page, which make the printed link open on what matters.

MLflow keeps each in a tag of the experiment. The form is that of its own "Save view" button.
"""

import json
from collections.abc import Iterable
from typing import Any

from raygge.results.experiment import Experiment
from raygge.results.ranking import Requirement
from raygge.tracking.address import view_key
from raygge.tracking.entries import FINALIST_MEAN, OBJECTIVE, ORDER
from raygge.tracking.names import acceptable

VIEW = "raygge.view"
"""The tag that names the view in which a run appears."""
_PREFIX = "mlflow.sharedViewState."
_MOST_COLUMNS = 60  # MLflow limits the length of a tag.
_SCORES = ("test/accuracy", "test/accuracy_sd", "val/accuracy", "seeds")


def saved_views(work: Experiment) -> dict[str, str]:
    """Return the experiment's tags: a view of the table's rows, and one of any trials."""
    scores = [f"metrics.`{name}`" for name in _SCORES]
    origin = [f"attributes.`{name}`" for name in ("Dataset", "Source", "Version", "Models")]
    views = [_view(work, "results", "Results", [*scores, *origin])]
    if searched := _searched(work)[:_MOST_COLUMNS]:
        required = map(Requirement.parse, work.requirements)
        scores = [FINALIST_MEAN, OBJECTIVE, *(requirement.metric for requirement in required)]
        columns = [f"metrics.`{name}`" for name in dict.fromkeys(scores)]
        columns += [f"params.`{path}`" for path in searched]
        views.append(_view(work, "trials", "Trials", columns, **_parallel_chart(searched)))
    return dict(views)


def keys_among(tags: Iterable[str]) -> list[str]:
    """Return the keys of raygge's views among an experiment's tags, with those of trials first."""
    ours = (f"{_PREFIX}trials-", f"{_PREFIX}results-")
    return sorted((t.removeprefix(_PREFIX) for t in tags if t.startswith(ours)), reverse=True)


def is_edited(view: str) -> bool:
    """Return whether a person has saved over this view, which gives it a date."""
    return bool(json.loads(view).get("updatedAt"))


def _view(
    work: Experiment, what: str, name: str, columns: list[str], **more: Any
) -> tuple[str, str]:
    key = view_key(what, work.id)
    state = {
        "searchFilter": f"tags.{VIEW} = '{key}'",
        "orderByKey": f"tags.`{ORDER}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": columns,
        "runsHiddenMode": "SHOW_ALL",
        **more,
    }
    return _PREFIX + key, json.dumps({"name": name, "createdAt": 0, "state": json.dumps(state)})


def _searched(work: Experiment) -> list[str]:
    """Return MLflow's name for each setting that a search draws or tries on a trained model."""
    paths = ["method.name"] if len(work.searches) > 1 else []
    for search in work.searches.values():
        paths += [*search.params, *search.inference]
    return list(acceptable(paths).values())


def _parallel_chart(searched: list[str]) -> dict[str, Any]:
    section = {"uuid": "search", "name": "Search", "display": True, "isReordered": True}
    chart = {
        "type": "PARALLEL",
        "uuid": "parallel",
        "metricSectionId": section["uuid"],
        "selectedParams": searched,
        "selectedMetrics": [OBJECTIVE],
        "showAllRuns": True,
    }
    return {
        "compareRunCharts": [chart],
        "compareRunSections": [section | {"columns": 1, "cardHeight": 520}],
        "isAccordionReordered": True,
    }
