"""The no-op controller, in a process whose scripts carry no trigger from an enqueue to a pass.

An enqueue then has to drop the key's echoes, and to look for the key under the other priority.
"""

from benchmarks.noop_controller import noop as noop
from kubeshard.store import scripts

_read_lua = scripts.read_lua
_WITHOUT = {
    "workqueue.due": ("triggers.note(key, trigger)", "call('DEL', keys.ECHOES(key))"),
    "workqueue.claim": ("triggers.take(key)", "false"),
}


def _read_without_history(module):
    if module not in _WITHOUT:
        return _read_lua(module)
    assert _WITHOUT[module][0] in _read_lua(module)
    return _read_lua(module).replace(*_WITHOUT[module])


scripts.read_lua = _read_without_history
scripts.bundle.cache_clear()
