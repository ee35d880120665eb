"""What the fork server of forking.py imports: only modules that producers and workers both use."""

import gc
from importlib import import_module

from kubeshard_cli.__main__ import import_libraries_without_extras

import_libraries_without_extras()
for name in (
    "kubeshard_cli.main",
    "kubeshard.runtime.service",
    "kubeshard.runtime.logs",
    "kubeshard.reconcile.context",
    "kubeshard.store.rq_adapter.jobs",
):
    import_module(name)
gc.freeze()
