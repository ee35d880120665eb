"""`make chaos`. Exits with 1 if a guarantee was broken."""

import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from chaos.faults import schedule
from chaos.mutants import MUTANTS
from chaos.run import Verdict, run

_LAST_SEED_OF_A_PAIR = 100
_SEEDS = (*range(1, 21), *range(101, 107))


def _one(seed, faults, without, logs):
    on_cluster = seed > _LAST_SEED_OF_A_PAIR
    try:
        plan = schedule(seed, faults, on_cluster=on_cluster)
        return run(seed, plan, without, logs, on_cluster=on_cluster)
    except Exception:  # the other seeds still run
        return Verdict(seed, [], [(0, f"the run broke off: {traceback.format_exc()}")], Counter())


@click.command()
@click.argument("seeds", nargs=-1, type=int)
@click.option("--faults", default=25, help="For each seed.")
@click.option("--jobs", default=2, help="Seeds that run at once.")
@click.option("--without", type=click.Choice(list(MUTANTS)), help="Take a mechanism out.")
def main(seeds, faults, jobs, without):
    """Runs those seeds, or 1 to 20 and 101 to 106. Seeds above 100 run on a Redis Cluster."""
    logs = Path(tempfile.mkdtemp(prefix="kubeshard-chaos-"))
    one, verdicts = partial(_one, faults=faults, without=without or "", logs=logs), []
    with ProcessPoolExecutor(jobs) as pool:
        for verdict in pool.map(one, seeds or _SEEDS):
            click.echo(verdict)
            verdicts.append(verdict)
    kinds = Counter(each.fault for verdict in verdicts for each in verdict.timeline)
    click.echo(f"{kinds.total()} faults: {dict(kinds.most_common())}")
    click.echo(f"Passes: {dict(sum((each.passes for each in verdicts), Counter()).most_common())}")
    if failed := [each.seed for each in verdicts if each.violations]:
        sys.exit(f"Violations with the seeds {failed}. The processes' logs are in {logs}.")
    logs.rmdir()


if __name__ == "__main__":
    main()
