"""The no-op controller, in a process that never asks whether tracing is on."""

from benchmarks.noop_controller import noop as noop
from kubeshard import tracing
from kubeshard_workers.passes import Passes

tracing.start = lambda service: None
Passes.run = Passes._run
