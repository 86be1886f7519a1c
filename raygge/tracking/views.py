"""The saved views of MLflow's runs page, which make the printed link open on what matters.

MLflow keeps each in a tag of the experiment. The form is that of its own "Save view" button.
"""

import json
import math
from collections.abc import Iterable
from typing import Any

from raygge.results.experiment import Experiment
from raygge.tracking.names import (
    FINALIST_MEAN,
    OBJECTIVE,
    OBJECTIVE_SO_FAR,
    ORDER,
    VIEW,
    axis_names,
    searched,
    view_key,
)

_PREFIX = "mlflow.sharedViewState."
_MOST_COLUMNS, _MOST_CHARTS = 60, 16  # MLflow limits the length of a tag.
_MOST_AXES = 6
_SCORES = ("test/accuracy", "test/accuracy_sd", "val/accuracy", "seeds")


def saved_views(experiment: Experiment) -> dict[str, str]:
    """Return the experiment's tags: a view of the table's rows, and one of any trials."""
    scores = [f"metrics.`{name}`" for name in _SCORES]
    origin = [f"attributes.`{name}`" for name in ("Dataset", "Source", "Version", "Models")]
    views = [_view(experiment, "results", "Results", [*scores, *origin])]
    if paths := searched(experiment):
        required = (requirement.metric for requirement in experiment.rule.requirements)
        scores = [FINALIST_MEAN, OBJECTIVE, *required]
        columns = [f"metrics.`{name}`" for name in dict.fromkeys(scores)]
        columns += [f"params.`{name}`" for name in list(axis_names(paths).values())[:_MOST_COLUMNS]]
        views.append(_view(experiment, "trials", "Trials", columns, **_charts(experiment)))
    return dict(views)


def first_view_among(tags: Iterable[str]) -> str | None:
    """Return the key of one of raygge's views among an experiment's tags, of trials if it can."""
    ours = (f"{_PREFIX}trials-", f"{_PREFIX}results-")
    return max((tag.removeprefix(_PREFIX) for tag in tags if tag.startswith(ours)), default=None)


def first_view(experiment: Experiment) -> str:
    """Return the key of the view on which a folder opens: any search's trials, or its results."""
    return view_key("trials" if experiment.searches else "results", experiment)


def runs_page(experiment_id: str, view: str | None) -> str:
    """Return the page of an experiment's runs. Without a workflow, MLflow opens its GenAI view."""
    page = f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    return f"{page}&viewStateShareKey={view}" if view else page


def is_edited(view: str) -> bool:
    """Return whether a person has saved over this view, which gives it a date."""
    return bool(json.loads(view).get("updatedAt"))


def _view(
    experiment: Experiment, what: str, name: str, columns: list[str], **more: Any
) -> tuple[str, str]:
    key = view_key(what, experiment)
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


def _charts(experiment: Experiment) -> dict[str, Any]:
    """Return a section for each search, with a few of its settings a chart, and then the curves."""
    names, objective = axis_names(searched(experiment)), experiment.objectives[0]
    is_comparison = len(experiment.searches) > 1
    titles, charts = [], list[dict[str, Any]]()
    for name, search in experiment.searches.items():
        axes = [names[path] for path in (*search.params, *search.inference)]
        titles.append(f"{name}: {objective}" if is_comparison else objective)
        count = math.ceil(len(axes) / _MOST_AXES)
        for part in range(count):
            own = axes[part * len(axes) // count : (part + 1) * len(axes) // count]
            if is_comparison:
                own = list(dict.fromkeys([names["method.name"], *own]))
            chart = {"type": "PARALLEL", "selectedParams": own, "selectedMetrics": [OBJECTIVE]}
            charts.append(chart | {"metricSectionId": titles[-1], "showAllRuns": True})
    titles.append("By epoch")
    curves = {"type": "LINE", "metricKey": OBJECTIVE_SO_FAR, "displayName": objective}
    curves |= {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear"}
    charts = [*charts[:_MOST_CHARTS], curves | {"metricSectionId": titles[-1]}]
    section = {"display": True, "isReordered": True, "columns": 1, "cardHeight": 400}
    return {
        "compareRunCharts": [chart | {"uuid": f"chart-{n}"} for n, chart in enumerate(charts)],
        "compareRunSections": [section | {"uuid": title, "name": title} for title in titles],
        "isAccordionReordered": True,
    }
