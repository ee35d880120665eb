"""Writes a length of time for people."""


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if 0 <= seconds < 0.9995:
        return f"{1000 * seconds:.0f}ms"
    if seconds < 120:
        return f"{max(0, seconds):.1f}s"
    return f"{seconds / 60:.0f}m" if seconds < 7200 else f"{seconds / 3600:.0f}h"
