"""Turns names from a cluster into Python. They appear only as safe identifiers or in strings."""

import keyword
import re
from collections.abc import Container, Sequence

_LONGEST_LINE = 88
# A field with one of these names would hide what later lines of its class, or kubeshard, use.
_RESERVED = {
    *("field", "str", "int", "float", "bool", "bytes", "dict", "tuple"),
    *("from_dict", "from_json", "full_name", "l"),  # and linters refuse the last
}


def quoted(text: str) -> str:
    escaped = text.encode("unicode_escape").decode().replace('"', r"\"")
    return f'"{escaped}"'


def attribute_name(json_name: str, taken: Container[str]) -> str:
    name = "_".join(_words(json_name)).lower()
    name = name if name[:1].isalpha() else f"field_{name}"
    while keyword.iskeyword(name) or name in _RESERVED or name in taken:
        name += "_"
    return name


def needs_json_name(attribute: str, json_name: str) -> bool:
    """False if `Fields` derives this JSON name from the attribute."""
    first, *rest = attribute.split("_")
    return attribute.endswith("_") or first + "".join(map(str.title, rest)) != json_name


def class_name(*texts: str) -> str:
    words = [word[0].upper() + word[1:] for text in texts for word in _words(text)]
    name = "".join(words)
    return name if name[:1].isupper() and not keyword.iskeyword(name) else f"View{name}"


def fits(line: str) -> bool:
    return len(line) <= _LONGEST_LINE


def call(start: str, arguments: Sequence[str], end: str = "") -> str:
    """A long call gets a line for each argument, which formatters keep at any line length."""
    if fits(line := f"{start}({', '.join(arguments)}){end}"):
        return line
    indent = start[: -len(start.lstrip())]
    return "\n".join([f"{start}(", *(f"{indent}    {a}," for a in arguments), f"{indent}){end}"])


def _words(text: str) -> list[str]:
    """`podIPs` gives pod and IPs, and `hostIPCMode` gives host, IPC and Mode."""
    return re.findall(r"[A-Z]{2,}s(?![a-z])|[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+", text)
