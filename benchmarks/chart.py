"""`python -m benchmarks.chart` draws docs/performance.svg from the page's table."""

import math
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
_LABELS, _PER_DECADE, _ROW = 620, 95, 20
_MIDDLE = _LABELS + _PER_DECADE


def advantages():
    """How many times better than its peer each figure is."""
    work = ""
    for line in PAGE.read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 5 and cells[1][:1].isdigit():
            work = work if cells[0].startswith("The same") else cells[0]
            if cells[3]:
                ratio, peer = float(cells[3]), cells[2].rsplit(" ", 2)[0]
                label = f"{work.partition(', worst')[0]} | {peer}".replace("`", "")
                yield label, ratio if cells[1].endswith("/s") else 1 / ratio


def draw():
    rows = list(advantages())
    height = _ROW * (len(rows) + 2)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_MIDDLE + 3 * _PER_DECADE + 30}" '
        f'height="{height}" font-family="sans-serif" font-size="11">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    for power in range(-1, 4):
        x = _MIDDLE + power * _PER_DECADE
        yield f'<path d="M{x} {_ROW}V{height}" stroke="{"#ddd" if power else "#333"}"/>'
        yield f'<text x="{x}" y="14" text-anchor="middle">{10**power:g}&#215;</text>'
    for index, (label, times) in enumerate(rows, 2):
        y, length = index * _ROW, math.log10(times) * _PER_DECADE
        yield f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(label)}</text>'
        yield (
            f'<rect x="{_MIDDLE + min(0, length):.0f}" y="{y - 11}" width="{abs(length):.0f}" '
            f'height="14" fill="{"#2a7ab0" if times >= 1 else "#d9822b"}"/>'
        )
        yield f'<text x="{_MIDDLE + max(0, length) + 4:.0f}" y="{y}">{times:.3g}</text>'
    yield "</svg>"


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text("\n".join(draw()) + "\n")
