"""What must never have happened, judged from the histories alone. Each yields its violations."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise
from math import inf

from chaos import truth
from chaos.truth import World, name_of

# How long after a paused worker resumes its late write may still land.
_LATE = 3

STUCK_AFTER = 15
"""Seconds without progress after which a key is stuck. It is longer than any timeout of the run."""


def statuses(changes, started_at):
    """Each group's status was true at some time, no earlier than the one before it.

    A final phase was true while that very group existed.
    """
    world, past, cursor, born = World(), defaultdict(lambda: [(0, 0, 0, 0)]), Counter(), {}
    for change in changes:
        before, obj = world.apply(change), change.obj
        if obj["kind"] == "Pod" and (name := truth.labels(obj).get(truth.GROUP)):
            past[change.cluster, name].append(world.counts(change.cluster, name))
            if change.at < started_at:
                cursor[change.cluster, name] = len(past[change.cluster, name]) - 1
        elif obj["kind"] == "PodGroup" and not change.gone:
            key, status = (change.cluster, name_of(obj)), obj.get("status")
            if before is None:
                born[key] = len(past[key]) - 1
            elif status != before.get("status"):
                final = status["phase"] in truth.FINAL
                times = range(max(cursor[key], born[key] if final else 0), len(past[key]))
                true_at = [n for n in times if truth.status_of(past[key][n], obj) == status]
                if not true_at or before.get("status", {}).get("phase") in truth.FINAL:
                    yield (
                        change.at,
                        f"wrong {'final phase' if final else 'status'} of {key}: {status}",
                    )
                cursor[key] = min(true_at, default=cursor[key])


def pod_deletions(changes, deleted_by_load):
    world, condemned = World(), set(deleted_by_load)
    for change in changes:
        world.apply(change)
        obj = change.obj
        if obj["kind"] == "Pod" and change.gone and obj["metadata"]["uid"] not in condemned:
            yield change.at, f"pod {name_of(obj)} of {change.cluster} deleted without cause"
        elif obj["kind"] in ("Pod", "KubeCluster"):
            for pod in world.all(change.cluster, "Pod") if obj["kind"] != "Pod" else [obj]:
                if owner := truth.owner_of(pod):
                    wanted = truth.wanted_pods(world.get(change.cluster, "KubeCluster", owner))
                    if name_of(pod) not in wanted or pod["status"]["phase"] == "Failed":
                        condemned.add(pod["metadata"]["uid"])


def pod_creations(cluster, audit, excused):
    """Fixed names make a second create fail, so it shows only as a 409 in the audit log.

    It is excused if the first was in flight when its record was lost, or either sender was paused.
    """
    made_at = {}
    for entry in audit:
        name, code = entry["objectRef"]["name"], entry["responseStatus"]["code"]
        at = datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp()
        if code == 201:
            made_at[name] = at
        elif code == 409 and not (_within(at, excused) or _within(made_at.get(name, 0), excused)):
            yield at, f"pod {name} of {cluster} created twice"


def copy_deletions(changes):
    """The source was unwanted at some time since the copy was last written."""
    world, unwanted = World(), {}
    for change in changes:
        world.apply(change)
        if change.obj["kind"] == "ConfigMap":
            key = change.cluster, name_of(change.obj)
            unwanted[key] = unwanted.get(key) or not world.is_published(*key)
        elif change.obj["kind"] == "CachedObject":
            key = truth.origin_of(change.obj)
            if change.gone and not unwanted[key]:
                yield change.at, f"the copy of {key} was removed while wanted"
            unwanted[key] = not world.is_published(*key)


def record_removals(changes, cluster, written, pauses):
    """An address leaves the set only if its node was not enabled at some time since it came in."""
    world, moments = World(), []
    for change in changes:
        world.apply(change)
        if change.cluster == cluster and change.obj["kind"] in ("Node", "Pod"):
            moments.append((change.at, world.addresses(cluster)))
    spans = [
        (began, ended, enabled) for (began, enabled), (ended, _) in pairwise([*moments, (inf, ())])
    ]
    added_at = {}
    for (_, before), (at, after) in pairwise([(0, ()), *written]):
        added_at |= dict.fromkeys(set(after) - set(before), at)
        for address in () if _within(at, pauses) else set(before) - set(after):
            since = [
                enabled
                for began, ended, enabled in spans
                if added_at[address] < ended and began < at + 1
            ]
            if all(address in enabled for enabled in since):
                yield at, f"the record for {address} of {cluster} was removed while wanted"


def anchored_address(ip, written, assignments, pauses):
    for (_, before), (at, after) in pairwise(written):
        if ip in before and ip not in after and not _within(at, pauses):
            yield at, f"the record for {ip} was removed while wanted"
    for request in assignments:
        yield request.at, f"{ip} was moved off a healthy node"


def purchases(changes, bought):
    listed = set()
    for change in changes:
        if change.obj["kind"] == "FloatingIPPool":
            spec = change.obj["spec"]
            listed.update(spec["ips"])
            if len(spec["ips"]) > spec.get("desiredIPs", 2):
                yield change.at, f"the pool of {change.cluster} has more addresses than desired"
    for ip, at in bought.items():
        if ip not in listed:
            yield at, f"{ip} was bought and never listed"


def late_writes(changes):
    """Once another pass or daemon has signed a ledger, an earlier one lands at most one write."""
    passes, late = defaultdict(list), Counter()
    for change in changes:
        if name_of(change.obj).endswith("-ledger") and "data" in change.obj and not change.gone:
            signed, signature = (
                passes[change.cluster, name_of(change.obj)],
                change.obj["data"]["pass"],
            )
            if signature not in signed:
                signed.append(signature)
            elif signature != signed[-1]:
                late[signature] += 1
                if late[signature] == 2:
                    yield (
                        change.at,
                        f"a pass kept writing to {name_of(change.obj)} without its lease",
                    )


def overlaps(passes, pauses_by_process):
    by_key = defaultdict(list)
    for each in passes:
        spans = pauses_by_process.get(each["process"], ())
        if not any(
            began < each["ended"] and each["began"] < ended + _LATE for began, ended in spans
        ):
            by_key[each["cluster"], each["controller"], each["key"]].append(
                (each["began"], each["ended"])
            )
    for key, spans in by_key.items():
        for (_, ended), (began, _) in pairwise(sorted(spans)):
            if began < ended:
                yield began, f"two passes of {key} overlapped by {ended - began:.3f} s"


def second_daemons(sightings, pauses_by_pid):
    """Each sighting is of a daemon that found another of its object running, in that process."""
    for each in sightings:
        pauses = pauses_by_pid.get(each["beside"], ())
        if not _within(each["at"], [(began, ended + _LATE) for began, ended in pauses]):
            yield each["at"], f"{each['key']} of {each['cluster']} had two daemons"


def false_reassurances(changes, all_well_at):
    """`status` never says that all is well while a widget has a change to act on and is stuck."""
    idle_since = {}
    spans = []
    for change in changes:
        obj, name = change.obj, name_of(change.obj)
        key = change.cluster, name.removesuffix("-ledger")
        is_widget = obj["kind"] == "Widget" and "value" in obj["spec"]
        if not (is_widget or (name.endswith("-ledger") and key in idle_since)):
            continue
        is_behind = not is_widget or obj["spec"]["value"] != obj.get("status", {}).get("value")
        if is_widget and is_behind:  # a further edit is no progress
            idle_since.setdefault(key, change.at)
        elif key in idle_since:
            spans.append((key, idle_since.pop(key), change.at))
            if is_behind:
                idle_since[key] = change.at
    spans += [(key, began, inf) for key, began in idle_since.items()]
    for key, began, ended in spans:
        # A pass that has just been started shows nothing for a moment.
        if said := [at for at in all_well_at if began + STUCK_AFTER < at < ended - 2]:
            yield said[0], f"status said all is well, with {key} stuck for {said[0] - began:.0f} s"


def worker_deaths(crashes, losses):
    """Redis knows which key is to blame, so after a loss of its data that is found out anew."""
    for began, ended, deaths in crashes:
        if deaths > 3 * (1 + sum(lost < ended and began < back for lost, back in losses)):
            yield ended, f"one key killed {deaths} workers"


def _within(at, spans):
    return any(began <= at <= ended for began, ended in spans)
