"""Takes one mechanism out of a process's Lua, to show that the checker then fails."""

from kubeshard.store import scripts

MUTANTS = {
    "lease-check": ("workqueue.before_acting", "leases.is_held(act.key, act.token)", "true"),
    "exclusion": ("workqueue.due", "if call('ZSCORE', keys.LEASES, key) then", "if false then"),
    "completeness": (
        "workqueue.eligibility",
        "call('SISMEMBER', keys.COMPLETE, view) == 1 and view",
        "view",
    ),
    "expectations": ("workqueue.claim", "pending.check(key)", "{}"),
    "daemon-exclusion": (
        "daemons.heartbeat",
        "if not holder.is_live then",
        "if token ~= args.beats[1][2] then",
    ),
}


def take_out(mechanism):
    if not mechanism:
        return
    module, old, new = MUTANTS[mechanism]
    read_lua = scripts.read_lua
    assert old in read_lua(module), f"{module} no longer has {old}"
    mutated = read_lua(module).replace(old, new)
    scripts.read_lua = lambda name: mutated if name == module else read_lua(name)
    scripts.bundle.cache_clear()
