"""Collects figures beside their peers', and prints them as a Markdown table."""

import sys


class Report:
    def __init__(self):
        self.rows = []
        self.missed = 0
        self._smaller = {}

    def add(self, work, ours, unit, peer="", theirs=None, *, at_most=None, at_least=None):
        """The limits are on ours divided by theirs, or on ours alone if there is no peer."""
        ratio = ours / (theirs or 1)
        target = ""
        if (limit := at_least or at_most) is not None:
            met = ratio <= limit if at_least is None else ratio >= limit
            self.missed += not met
            target = f"{'≥' if at_least else '≤'} {limit:.4g}: {'met' if met else 'MISSED'}"
        beside = f"{peer} {_figure(theirs)} {unit}" if theirs else ""
        row = (
            work,
            f"{_figure(ours)} {unit}".strip(),
            beside,
            f"{ratio:.3g}" if theirs else "",
            target,
        )
        self.rows.append(row)
        print("  " + " | ".join(filter(None, row)), file=sys.stderr, flush=True)

    def add_growth(self, shape, size, seconds, bare_seconds=None):
        """Call it for each size of one shape, the smallest first. Each later call adds a row.

        The time may grow as much as the size has, or as the time of the bare requests if that is
        more.
        """
        if smaller := self._smaller.get(shape):
            size_before, seconds_before, bare_before = smaller
            peer, allowed = "the size", size / size_before
            if bare_seconds and bare_seconds / bare_before > allowed:
                peer, allowed = "the requests alone", bare_seconds / bare_before
            work = f"Growth of the time from {size_before:,} to {size:,}: {shape}"
            self.add(work, seconds / seconds_before, "times", peer, allowed, at_most=1)
        self._smaller[shape] = size, seconds, bare_seconds

    def __str__(self):
        rows = [("Work", "kubeshard", "Peer", "Ratio", "Target"), ("---",) * 5, *self.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
