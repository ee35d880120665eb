"""Collects figures beside their peers', and prints them as a Markdown table."""

import sys


class Report:
    def __init__(self):
        self.rows = []
        self.missed = 0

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

    def __str__(self):
        rows = [("Work", "kubeshard", "Peer", "Ratio", "Target"), ("---",) * 5, *self.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
