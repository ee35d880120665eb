"""`kubeshard run --controllers examples/team.py`, once `kubeshard crds` of it is applied."""

from kubeshard import Context, Controller, Fields, Resource, by_label


class TeamStatus(Fields):
    running: int | None = None


class Team(Resource, api="example.com/v1"):
    status: TeamStatus | None = None


class PodStatus(Fields):
    phase: str = ""


class Pod(Resource, api="v1"):
    status: PodStatus  # only declared fields are decoded, cached or wake anyone


teams = Controller("team", Team, watches={Pod: by_label("example.com/team")}, crds=Team)


@teams.reconcile
def count_running(team: Team, ctx: Context) -> None:
    running = sum(pod.status.phase == "Running" for pod in ctx.related(Pod))
    ctx.patch_status(team, running=running)  # no request if nothing differs
