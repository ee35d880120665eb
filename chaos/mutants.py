"""Takes one mechanism out of a process's Lua, to show that the checker then fails."""

from functools import cache
from hashlib import sha1

from kubeshard.store import scripts

MUTANTS = {
    "lease-check": {"expect": ("not holds_lease(args.key, args.token)", "false")},
    "exclusion": {"ingest": ("if call('ZSCORE', LEASES, key) then", "if false then")},
    "completeness": {"exchange": ("call('SISMEMBER', COMPLETE, view) == 1 and view", "view")},
    "expectations": {"exchange": ("local doubts = doubts_or_hold(key)", "local doubts = {}")},
}


def take_out(mechanism):
    if not mechanism:
        return
    original = scripts._script

    @cache
    def mutated(name, when_full=False):
        source, _ = original(name, when_full)
        if edit := MUTANTS[mechanism].get(name):
            assert edit[0] in source, f"{name}.lua no longer has {edit[0]}"
            source = source.replace(*edit)
        return source, sha1(source.encode()).hexdigest()

    for name in MUTANTS[mechanism]:
        mutated(name)
    scripts._script = mutated
