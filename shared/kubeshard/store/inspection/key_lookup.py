"""Finds the keys that a person means by a controller, a name and a pattern for clusters."""

from fnmatch import fnmatchcase

from kubeshard.errors import SetupError
from kubeshard.key import Key
from kubeshard.store.connection import Store
from kubeshard.store.inspection.key_report import KeyReport, key_report
from kubeshard.store.inspection.overview import Overview


def look_up(store: Store, clusters: list[str], controller: str, name: str) -> list[KeyReport]:
    """The key in each cluster that has it.

    If none has, it is the key in those whose cache is incomplete, since it may be there, or else
    in the first.
    """
    reports = [r for each in clusters if (r := key_report(store, Key(each, controller, name)))]
    if not reports:
        raise no_such_controller(controller)
    return (
        [each for each in reports if each.is_known]
        or [each for each in reports if not all(view.complete for view in each.views)]
        or reports[:1]
    )


def clusters_matching(whole: Overview, pattern: str | None) -> list[str]:
    known = sorted({each.cluster for each in whole.watches})
    if found := [each for each in known if each == pattern or fnmatchcase(each, pattern or "*")]:
        return found
    raise SetupError(f"no producer watches {pattern or 'a cluster'}; see `kubeshard status`")


def no_such_controller(controller: str) -> SetupError:
    return SetupError(f"no producer has the controller {controller}; see KUBESHARD_CONTROLLERS")


def no_such_key(controller: str, name: str, clusters: list[str]) -> SetupError:
    return SetupError(f"{controller} knows no {name} in {', '.join(clusters)}")
