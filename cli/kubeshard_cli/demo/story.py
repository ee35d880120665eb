"""What the demo does, and what the controllers must make of each step."""

from collections.abc import Callable
from typing import NamedTuple

from kubeshard_cli.demo.stage import NODES, Stage, state_of


class Step(NamedTuple):
    caption: str
    act: Callable[[Stage], None]
    changes: dict[str, object]
    """The entries of `observe` that this step changes. The others must stay as they were."""


def observe(stage: Stage) -> dict[str, object]:
    return {
        **{name: status.get("phase") for name, _, status in stage.read("podgroups")},
        "used": [status.get("used") for _, _, status in stage.read("elasticquotas")],
        "slurm": [state_of(status) for _, _, status in stage.read("kubeclusters")],
        "serving": stage.serving(),
        "releases": stage.releases(),
    }


STORY = (
    Step(
        "The pods exist, and none has started",
        lambda stage: None,
        {
            "training": "Scheduling",
            "render": "Scheduling",
            "search": "Pending",
            "used": [{"cpu": "0", "memory": "0"}],
            "slurm": ["Created"],
            "serving": list(NODES),
            "releases": {"central": "1.0", "edge": "1.0"},
        },
    ),
    Step(
        "Two of the three training pods start",
        lambda stage: stage.set_phase("Running", "training-0", "training-1"),
        {"used": [{"cpu": "1", "memory": "2Gi"}]},
    ),
    Step(
        "The third starts, and so do the render pods",
        lambda stage: stage.set_phase("Running", "training-2", "render-0", "render-1"),
        {"training": "Running", "render": "Running", "used": [{"cpu": "2", "memory": "3584Mi"}]},
    ),
    Step(
        "Both render pods succeed",
        lambda stage: stage.set_phase("Succeeded", "render-0", "render-1"),
        {"render": "Finished", "used": [{"cpu": "1500m", "memory": "3Gi"}]},
    ),
    Step(
        "The three pods that were created for the Slurm cluster start",
        lambda stage: stage.set_phase(
            "Running", "slurm-controller-0", "slurm-cpu-0", "slurm-cpu-1"
        ),
        {"used": [{"cpu": "4", "memory": "6Gi"}], "slurm": ["Running"]},
    ),
    Step(
        "An ingress node of the edge cluster fails, and loses its label",
        lambda stage: stage.set_node_ready(NODES[0], "False"),
        {"serving": [NODES[1]]},
    ),
    Step(
        "The edge cluster gets a new release, and the hub's copy follows",
        lambda stage: stage.release_at_the_edge("1.1"),
        {"releases": {"central": "1.0", "edge": "1.1"}},
    ),
)
