"""The filters and functions that the templates use."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from flask import Flask, request, url_for

from kubeshard.durations import duration
from kubeshard.key import Key
from kubeshard.store.fleet.pauses import is_paused
from kubeshard_cli.dashboard.charts import charts


def add_to(app: Flask) -> None:
    app.jinja_env.filters.update(duration=duration, number="{:,}".format, counted=counted, utc=_utc)
    app.jinja_env.globals.update(
        charts=charts, is_paused=is_paused, key_url=key_url, page_url=_page_url
    )


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{plural}"


def key_url(key: Key) -> str:
    """The names are in the query, since a proxy may change the slashes and dots of a path."""
    return url_for("pages.key", cluster=key.cluster, controller=key.controller, name=key.name)


def _page_url(number: int) -> str:
    return "?" + urlencode({**request.args.to_dict(), "page": number})


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
