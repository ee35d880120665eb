"""What the demo does to the example pods, and what the controllers must make of each step."""

from typing import NamedTuple

NAMESPACE = "demo"
EXAMPLES = ("namespace.yaml", "podgroup.yaml", "elasticquota.yaml", "slurm.yaml")


class Step(NamedTuple):
    caption: str
    pod_phases: dict[str, str]
    groups: dict[str, str]
    used: dict[str, str]
    slurm: str = "Created"


STORY = (
    Step(
        "The pods exist, and none has started",
        {},
        {"training": "Scheduling", "render": "Scheduling", "search": "Pending"},
        {"cpu": "0", "memory": "0"},
    ),
    Step(
        "Two of the three training pods start",
        {"training-0": "Running", "training-1": "Running"},
        {"training": "Scheduling", "render": "Scheduling", "search": "Pending"},
        {"cpu": "1", "memory": "2Gi"},
    ),
    Step(
        "The third starts, and so do the render pods",
        {"training-2": "Running", "render-0": "Running", "render-1": "Running"},
        {"training": "Running", "render": "Running", "search": "Pending"},
        {"cpu": "2", "memory": "3584Mi"},
    ),
    Step(
        "Both render pods succeed",
        {"render-0": "Succeeded", "render-1": "Succeeded"},
        {"training": "Running", "render": "Finished", "search": "Pending"},
        {"cpu": "1500m", "memory": "3Gi"},
    ),
    Step(
        "The three pods that were created for the Slurm cluster start",
        {"slurm-controller-0": "Running", "slurm-cpu-0": "Running", "slurm-cpu-1": "Running"},
        {"training": "Running", "render": "Finished", "search": "Pending"},
        {"cpu": "4", "memory": "6Gi"},
        slurm="Running",
    ),
)
