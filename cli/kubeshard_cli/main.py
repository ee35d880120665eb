"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from kubeshard.settings import Settings
from kubeshard_cli import options as given
from kubeshard_cli.options import options, with_settings

if TYPE_CHECKING:
    from kubeshard.kube.cluster import Cluster
    from kubeshard.runtime.service import Service
    from kubeshard.webhook.service import Webhook

_EXTRAS = {"rattler": "sandbox"}
_EXTRAS |= dict.fromkeys(("rq_dashboard", "flask", "pygal"), "dashboard")
_EXTRAS |= dict.fromkeys(("aiohttp", "cryptography", "uvloop"), "webhook")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Turns an error that the user can fix into a one-line message, without a traceback."""
        try:
            return super().invoke(ctx)
        except click.BadParameter as error:
            raise click.UsageError(error.format_message()) from None
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            from kubeshard.errors import KubeshardError

            if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(error.name or "")):
                message = f"this needs the {extra} extra: in the checkout, pip install '.[{extra}]'"
            elif isinstance(error, KubeshardError):
                message = " ".join(str(error).splitlines())
            else:
                raise
            raise click.ClickException(message) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubeshard")
def main() -> None:
    """Kubernetes controllers in Python that scale sideways."""
    # Kubernetes admits JSON 10,000 levels deep, and even skipping over it counts as recursion.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 11_000))


@main.command(cls=given.WithControllerFlags)
@with_settings
def producer(**values: Any) -> None:
    """Watch the clusters, and enqueue changed keys in Redis."""
    with _uncollected():
        from kubeshard_producer.producer import Producer

        service = Producer(_settings(values))
    _serve(service)


@main.command(cls=given.WithControllerFlags)
@with_settings
def worker(**values: Any) -> None:
    """Reconcile the keys that are due."""
    with _uncollected():
        from kubeshard_workers.worker import Worker

        service = Worker(_settings(values))
    _serve(service)


@main.command(cls=given.WithControllerFlags)
@with_settings
@click.option("--temporary", is_flag=True, hidden=True)  # for `run` and the pytest fixture
def webhook(temporary: bool, **values: Any) -> None:
    """Validate, mutate and convert objects for the API servers. This needs no Redis."""
    with _uncollected():
        from kubeshard.webhook.service import Webhook
        from kubeshard.webhook.temporary import TemporaryWebhook

        service = (TemporaryWebhook if temporary else Webhook)(_settings(values))
    _serve(service)


@main.command(cls=given.WithControllerFlags)
@with_settings
@click.option("--reload", is_flag=True, help="Restart when a controller's code is edited.")
@click.option("--debug", is_flag=True, help="Use one process, in which breakpoint() works.")
def run(reload: bool, debug: bool, **values: Any) -> None:
    """Run a producer and workers together.

    Without a Redis URL, this starts a private Redis. The producer takes the HTTP port, and the
    workers take the ports after it.
    """
    from kubeshard_cli.run import run_together

    settings, private_redis = _settings(values), not values["redis_url"]
    status = run_together(settings, private_redis=private_redis, reload=reload, debug=debug)
    _exit_soon(status)
    sys.exit(status)


@main.command()
@with_settings
def dashboard(**values: Any) -> None:
    """Show the installation's health, failures and keys in a browser."""
    from kubeshard_cli.dashboard.server import serve_dashboard

    settings = _settings(values)
    host, port = settings.dashboard_host, settings.dashboard_port
    password, prefix = settings.dashboard_password.strip(), settings.dashboard_prefix
    serve_dashboard(settings.redis_url, host, port, password, prefix)


@main.command()
@with_settings
@given.JSON
@click.option("--watch", "-w", is_flag=True, help="Refresh every second.")
def status(watch: bool, as_json: bool, redis_url: str | None) -> None:
    """Show the clusters, watches, backlog, workers and failing keys."""
    from kubeshard_cli.status import show_status

    show_status(_redis(redis_url), as_json=as_json, watch=watch)


@main.command()
@click.argument("controller")
@click.argument("name", metavar="NAMESPACE/NAME")
@given.CLUSTER
@with_settings
@given.JSON
@click.option("--retry", is_flag=True, help="Also run it now, in each cluster that is shown.")
def explain(
    controller: str,
    name: str,
    cluster: str | None,
    retry: bool,
    as_json: bool,
    redis_url: str | None,
) -> None:
    """Show why an object is, or is not, being reconciled."""
    from kubeshard_cli import explain

    explain.explain(_redis(redis_url), controller, name, cluster, retry=retry, as_json=as_json)


@main.command()
@click.argument("controller")
@click.argument("name", metavar="[NAMESPACE/NAME]", required=False)
@given.CLUSTER
@with_settings
def requeue(controller: str, name: str | None, cluster: str | None, redis_url: str | None) -> None:
    """Reconcile all of a controller's keys again, or one, with their backoff reset."""
    from kubeshard_cli import requeue

    requeue.requeue(_redis(redis_url), controller, name, cluster)


@main.command()
@click.argument("controller", required=False)
@given.CLUSTER
@with_settings
def pause(controller: str | None, cluster: str | None, redis_url: str | None) -> None:
    """Stop reconciling a controller, a cluster, or everything. No work is lost."""
    from kubeshard_cli import pausing

    pausing.pause(_redis(redis_url), controller, cluster)


@main.command()
@click.argument("controller", required=False)
@given.CLUSTER
@with_settings
def resume(controller: str | None, cluster: str | None, redis_url: str | None) -> None:
    """End the pause that was begun with the same arguments."""
    from kubeshard_cli import pausing

    pausing.resume(_redis(redis_url), controller, cluster)


@main.command(cls=given.WithControllerFlags)
@with_settings
def clear_finalizers(**values: Any) -> None:
    """Remove the chosen controllers' finalizers from all objects, after uninstalling."""
    from kubeshard.runtime.loading import load_controllers
    from kubeshard_cli import finalizers

    controllers = load_controllers(values["controllers"] or ())
    finalizers.clear_finalizers(controllers, _clusters(values, None), values["namespaces"] or ())


@main.command(cls=given.WithControllerFlags)
@with_settings
def chart_values(controllers: tuple[str, ...] | None) -> None:
    """Print Helm values that deploy the chosen controllers, with their CRDs and permissions."""
    from kubeshard_cli.chart_values import chart_values
    from kubeshard_cli.tables import print_json

    print_json(chart_values(controllers or ()))


@main.command()
@with_settings
def crds(**values: Any) -> None:
    """Print the CRDs of the chosen controllers, or of all that are installed."""
    from kubeshard.runtime.loading import crds_of

    click.echo(crds_of(values["controllers"], _settings(values)), nl=False)


@main.command(cls=given.WithControllerFlags)
@with_settings
@click.option("--accounts-in", metavar="NAMESPACE", help="Also print service accounts, bound.")
@click.option("--for-hub", is_flag=True, help="Print what is needed in the hub instead.")
def rbac(accounts_in: str | None, for_hub: bool, **values: Any) -> None:
    """Print the least roles that the chosen controllers' processes need."""
    import yaml

    from kubeshard.manifests.rbac import rbac_manifests
    from kubeshard.manifests.webhook_roles import webhook_rules
    from kubeshard.runtime.loading import load_controllers

    settings = _settings(values)
    loaded = load_controllers(settings.controllers)
    manifests = rbac_manifests(
        loaded,
        settings.namespaces,
        hub=for_hub,
        accounts_in=accounts_in,
        for_webhook=webhook_rules(loaded, settings),
    )
    click.echo(yaml.safe_dump_all(manifests, sort_keys=False, default_flow_style=None), nl=False)


@main.command()
@click.argument("kind")
@click.argument("fields", metavar="[FIELD]...", nargs=-1)
@given.CLUSTER
@with_settings
def view(kind: str, fields: tuple[str, ...], cluster: str | None, **values: Any) -> None:
    """Print the classes of a view, as in: kubeshard view deployment spec.replicas"""
    from kubeshard.kube.fleet import only_cluster
    from kubeshard_cli.view.command import view_source

    click.echo(view_source(only_cluster(_clusters(values, cluster)), kind, fields))


@main.command()
@click.argument("target", metavar="KIND/NAME")
@options(*given.VIEW)
@with_settings
def owner(
    target: str, cluster: str | None, namespace: str | None, as_json: bool, **values: Any
) -> None:
    """Show which workload an object belongs to. This needs no Redis.

    Exits with 0 for an answer, 3 for none, and 1 for an error.
    """
    from kubeshard_cli.owner import show_owner

    sys.exit(show_owner(_clusters(values, cluster), target, namespace, as_json=as_json))


@main.command()
@options(*given.VIEW)
@click.option(
    "--kind", help="A top owner's kind; or unowned, static or unresolved.", metavar="KIND"
)
@click.option(
    "--sort",
    type=click.Choice(["name", "pods", "ready", "restarts", "cpu", "memory"]),
    default="name",
    help="Figures sort largest first; cpu and memory are the requests.",
)
@click.option("--vpa", is_flag=True, help="Audit VerticalPodAutoscalers' targets instead.")
@with_settings
def workloads(
    cluster: str | None,
    namespace: str | None,
    as_json: bool,
    kind: str | None,
    sort: str,
    vpa: bool,
    **values: Any,
) -> None:
    """Show the pods of each workload in all clusters, from Redis."""
    if vpa:
        from kubeshard_cli.vpa_audit import audit_vpas

        if kind or sort != "name":
            raise click.ClickException("--kind and --sort do not apply to --vpa: leave them out")
        sys.exit(audit_vpas(_clusters(values, cluster), namespace, as_json=as_json))
    from kubeshard_cli.workloads import show_workloads

    url = _settings(values).redis_url
    show_workloads(url, cluster=cluster, namespace=namespace, kind=kind, sort=sort, as_json=as_json)


@main.command()
@click.argument("resource", required=False)
@options(*given.VIEW)
@click.option("--selector", "-l", default="", help="On the originals' labels.", metavar="SELECTOR")
@click.option("--purge", help="Delete a retired cluster's copies instead.", metavar="CLUSTER")
@click.option("--yes", is_flag=True, help="Purge without asking.")
@with_settings
def copies(
    resource: str | None,
    cluster: str | None,
    namespace: str | None,
    as_json: bool,
    selector: str,
    purge: str | None,
    yes: bool,
    hub: str | None,
    installation: str | None,
    **values: Any,
) -> None:
    """List the fleet's copies of a resource, such as deployments.apps, from the hub."""
    if bool(purge) == bool(resource) or (purge and (cluster or namespace or selector)):
        raise click.UsageError("give either a resource to list, or --purge CLUSTER alone")
    from kubeshard_cli.copies import Hub

    store = Hub(_clusters(values, hub), installation)
    if purge:
        store.purge(purge, confirmed=yes)
    else:
        store.show(resource or "", cluster, namespace, selector, as_json=as_json)


@main.command()
@click.option("--check", is_flag=True, help="Verify the results and exit, as without a terminal.")
@click.option("--redis-cluster", is_flag=True, help="Use a Redis Cluster of three primaries.")
def demo(check: bool, redis_cluster: bool) -> None:
    """Run everything against a private API server and Redis."""
    from kubeshard_cli.demo.show import run_demo

    run_demo(check=check or not sys.stdout.isatty(), redis_cluster=redis_cluster)


def _settings(values: dict[str, Any]) -> Settings:
    from kubeshard.runtime.logs import configure_logs

    settings = Settings(**{name: value for name, value in values.items() if value is not None})
    configure_logs(settings.log_level, settings.log_format)
    return settings


def _redis(given_url: str | None) -> str:
    return given_url or Settings.redis_url


def _clusters(values: dict[str, Any], only: str | None) -> dict[str, "Cluster"]:
    from kubeshard.kube.fleet import chosen_clusters

    return chosen_clusters(_settings(values), only)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Exempts the objects made at start-up from garbage collection, since they are never freed."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _serve(service: "Service | Webhook") -> None:
    def stop(*_: object) -> None:
        # Stop on another thread: the one that the signal interrupted may hold a lock that `stop`
        # needs.
        threading.Thread(target=service.stop).start()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    service.run()
    _exit_soon(0)


def _exit_soon(status: int) -> None:
    # At exit Python joins the threads of its executors, which a hanging cluster can block for a
    # minute, and a breakpoint for ever. Exit anyway after a second.
    last_resort = threading.Timer(1, os._exit, [status])
    last_resort.daemon = True
    last_resort.start()
