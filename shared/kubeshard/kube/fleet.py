"""The clusters that a process serves. Those of a folder may come, go and change while it runs."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from kubeshard.api.confinement import Confinement
from kubeshard.errors import SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.config_file import Kubeconfig
from kubeshard.kube.kubeconfig import (
    IN_CLUSTER,
    choose,
    context_endpoint,
    find_clusters,
    own_cluster,
)
from kubeshard.log import RecurringErrors, log
from kubeshard.settings import Settings

_COMPANIONS = (".crt", ".key", ".pem", ".token", ".md", ".bak", ".orig", ".tmp", ".swp", "~", "#")
_LARGEST_FILE = 1 << 20
_COARSEST_FILE_TIME = 2  # seconds


class Fleet(Mapping[str, Cluster]):
    """The clusters by name. It contacts none of them, and may be iterated while `rescan` runs."""

    def __init__(
        self,
        settings: Settings,
        recurring_errors: RecurringErrors | None = None,
        confinement: Confinement | None = None,
    ) -> None:
        self._confinement = confinement
        self._recurring_errors = recurring_errors or RecurringErrors()
        self._allowed = settings.clusters_allow
        self._loaded_from: dict[str, tuple[Path, bytes]] = {}
        self._stamps: object = None
        """Those of the folder's files, if they could all be loaded when they were last read."""
        self._clusters: dict[str, Cluster] = {}
        self._prepare: Callable[[Cluster], None] = lambda _: None
        self.folder = Path(settings.clusters_dir).expanduser() if settings.clusters_dir else None
        if self.folder is None:
            self._fixed = find_clusters(settings.kubeconfig, settings.contexts)
        elif set(settings.contexts) <= {IN_CLUSTER}:
            self._fixed = {IN_CLUSTER: own_cluster()} if settings.contexts else {}
        else:
            raise SetupError(
                f"beside KUBESHARD_CLUSTERS_DIR, KUBESHARD_CONTEXTS can only be {IN_CLUSTER}: "
                "every file in the folder is served"
            )
        for cluster in self._fixed.values():
            cluster.confinement = confinement
        self._clusters, self.named = self._fixed, set(self._fixed)
        """`named` also has the clusters whose file is unreadable, as they were not removed."""
        if self.folder:
            self._adopt(_files_by_stem(self.folder), announce=False)

    def __getitem__(self, name: str) -> Cluster:
        return self._clusters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._clusters)

    def __len__(self) -> int:
        return len(self._clusters)

    def snapshot(self) -> dict[str, Cluster]:
        """The current clusters.

        A change makes a new dictionary, so callers can compare with `is`.
        """
        return self._clusters

    def prepare_each(self, prepare: Callable[[Cluster], None]) -> None:
        """Calls it for the present clusters, and for later ones before they are used."""
        self._prepare = prepare
        for cluster in self._clusters.values():
            prepare(cluster)

    def rescan(self) -> None:
        if not self.folder or ((stamps := _stamps_in(self.folder)) and stamps == self._stamps):
            return
        self._stamps = stamps
        try:
            files = _files_by_stem(self.folder)
        except SetupError as error:
            self._stamps = None
            self._recurring_errors.report(self.folder, error)
        else:
            self._recurring_errors.clear(self.folder, folder=str(self.folder))
            self._adopt(files, announce=True)

    def _adopt(self, files: dict[str, list[Path]], *, announce: bool) -> None:
        before, clusters = self._clusters, dict(self._fixed)
        for name, paths in files.items():
            try:
                clusters[name] = self._load(name, paths)
                self._recurring_errors.clear(("file", name), cluster=name)
            except SetupError as error:
                self._stamps = None  # the cause may lie outside the folder
                self._recurring_errors.report(("file", name), error, cluster=name)
                if name in before:  # its last good credentials stay in use
                    clusters[name] = before[name]
        for name in self.named - files.keys():
            self._loaded_from.pop(name, None)
            self._recurring_errors.forget(("file", name))
        named = {*files, *self._fixed}
        if (clusters, named) == (before, self.named):
            return
        self.named, self._clusters = named, clusters
        for name in sorted(before.keys() | clusters.keys()) if announce else ():
            if (old := before.get(name)) is not (new := clusters.get(name)):
                change = "has joined" if not old else "has changed" if new else "has left"
                log.info(f"the cluster {change}", cluster=name)
                if old:
                    old.close()

    def _load(self, name: str, paths: list[Path]) -> Cluster:
        if len(paths) > 1 or name in self._fixed or not name.isprintable():
            raise SetupError(f"{paths[-1]} does not give a cluster a name of its own: rename it.")
        [path] = paths
        try:
            with path.open("rb") as file:
                content = file.read(_LARGEST_FILE + 1)
        except OSError as error:
            raise SetupError(f"cannot read {path} ({error.strerror}).") from None
        if len(content) > _LARGEST_FILE:
            raise SetupError(f"{path} is larger than 1 MiB, so it is no kubeconfig.")
        if self._loaded_from.get(name) == (path, content):
            return self._clusters[name]
        config = Kubeconfig([path])
        contexts = config.context_names()
        if not (context := config.current_context or (contexts[0] if len(contexts) == 1 else "")):
            raise SetupError(f"{config} needs a current context, or exactly one context.")
        if (path.parent / "..data").exists():
            self._check_reach(config, context, path)
        context_endpoint(config, context, run_plugin=False)
        load = partial(context_endpoint, config, context, run_plugin=True)
        cluster = Cluster(name, load, config.namespace_of(context))
        cluster.confinement = self._confinement
        self._prepare(cluster)
        self._loaded_from[name] = path, content
        return cluster

    def _check_reach(self, config: Kubeconfig, context: str, path: Path) -> None:
        """Rejects a kubeconfig that runs a command or reads an outside file without permission.

        Otherwise whoever may edit the mounted Secret could read this pod's files or run code in it.
        """
        folder = os.path.abspath(path.parent) + os.sep  # noqa: PTH100 - links must stay unresolved
        command, files = config.reach_of(context)
        outside = [file for file in map(os.path.abspath, files) if not file.startswith(folder)]
        for wanted in filter(None, [command, *outside]):
            if not any(fnmatchcase(wanted, pattern) for pattern in self._allowed):
                raise SetupError(
                    f"{config} comes from a mounted Secret and uses {wanted}: "
                    "add that to KUBESHARD_CLUSTERS_ALLOW if it may."
                )


def chosen_clusters(settings: Settings, only: str | None) -> dict[str, Cluster]:
    """For a command: all of them, or those that a name or glob picks."""
    if not settings.clusters_dir:
        return find_clusters(settings.kubeconfig, [only] if only else settings.contexts)
    fleet = Fleet(settings)
    return {name: fleet[name] for name in choose(list(fleet), [only or "*"], str(fleet.folder))}


def only_cluster(clusters: dict[str, Cluster]) -> Cluster:
    """For a command that reads one cluster."""
    if len(clusters) > 1:
        raise SetupError(
            f"several clusters are chosen: pass --cluster with one of {', '.join(clusters)}"
        )
    [cluster] = clusters.values()
    return cluster


def _stamps_in(folder: Path) -> dict[str, tuple[int, int, int]] | None:
    """For each file, numbers that change whenever it does. None if they cannot be relied on."""
    try:
        found = {each.name: each.stat() for each in list(os.scandir(folder))}
    except OSError:
        return None
    # A second edit within one step of the file system's clock would leave the time as it is.
    settled = time.time() - _COARSEST_FILE_TIME
    if any(each.st_ctime > settled for each in found.values()):
        return None
    return {name: (each.st_ino, each.st_size, each.st_ctime_ns) for name, each in found.items()}


def _files_by_stem(folder: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    try:
        for path in sorted(folder.iterdir()):
            wanted = not (path.name.startswith(".") or path.name.endswith(_COMPANIONS))
            if wanted and (path.is_file() or not path.exists()):  # a broken link is reported
                files.setdefault(path.stem, []).append(path)
    except OSError as error:
        raise SetupError(
            f"cannot read the folder {folder} ({error.strerror}): correct KUBESHARD_CLUSTERS_DIR."
        ) from None
    return files
