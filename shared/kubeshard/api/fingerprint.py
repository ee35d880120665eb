"""Fingerprints of views and key functions, under which their data is stored in Redis.

A fingerprint has to be the same in every process, or workers would not recognise what producers
store. It has to change whenever the same object might be cached differently or get other keys.
So it covers a function's own source and every value, helper and method that the source mentions.
"""

import contextlib
import dataclasses
import enum
import inspect
import os
import re
import sys
from collections.abc import Iterator
from functools import cache, partial
from hashlib import blake2b
from operator import attrgetter, methodcaller
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import msgspec
from msgspec import inspect as types

from kubeshard.api.source_code import assignment_source, function_source, module_source, with_nested
from kubeshard.errors import SetupError

_CALLED_UNNAMED = ("__init__", "__post_init__", "__call__", "__str__", "__getitem__")
_STRUCT_OPTIONS = ("tag", "tag_field", "array_like", "forbid_unknown_fields")
_ENVIRONMENT_READERS = {"environ", "getenv"}


def fingerprint(text: str) -> str:
    return blake2b(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()


@cache
def shape_of(struct: type) -> str:
    """Differs between two types if they could read the same data differently."""
    return fingerprint_of(struct)


def fingerprint_of(struct: type, *functions: object) -> str:
    """Of a struct's fields, and of the functions that make it or take it.

    Raises `SetupError` if a function holds something that cannot be described, such as a lock.
    """
    functions = (getattr(struct, "from_json", None), *functions)
    owners = (struct, *(getattr(each, "func", each) for each in functions))
    walk = _Walk({_package_of(getattr(each, "__module__", "")) for each in owners})
    try:
        parts = [walk.type(types.type_info(struct)), walk.value(functions)]
    except _Indescribable as error:
        raise SetupError(
            f"a key function or default of {struct.__name__} holds a {error}, which producers and "
            "workers cannot compare: let it hold only plain values, functions and classes"
        ) from None
    return fingerprint(repr([parts, walk.mentioned_attributes()]))


class _Indescribable(Exception):
    pass


class _Walk:
    """Describes types and values as text."""

    def __init__(self, packages: set[str]) -> None:
        """`packages` count as the author's code, even if they are installed in site-packages."""
        self._packages = packages
        self._open: list[object] = []
        """The stack of values that are being described, to detect cycles."""
        self._functions: dict[FunctionType, str] = {}
        self._names: set[str] = set(_CALLED_UNNAMED)
        self._namespaces: dict[type | ModuleType, str] = {}
        """The author's classes and modules that were reached, each with its module's name."""

    def type(self, info: object) -> object:
        if isinstance(info, types.Metadata):
            return self.type(info.type)
        if isinstance(info, types.UnionType):
            return sorted(map(str, map(self.type, info.types)))
        if hasattr(info, "fields"):
            return self._struct(info)
        if isinstance(info, types.Type):
            return [type(info).__name__, *map(self.type, msgspec.structs.astuple(info))]
        return [*map(self.type, info)] if isinstance(info, tuple) else self.value(info)

    def value(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if any(value is each for each in self._open):
            return "itself"
        self._open.append(value)
        try:
            return self._composite(value)
        finally:
            self._open.pop()

    def mentioned_attributes(self) -> list[str]:
        """The methods, constants and helpers that the code may reach through a dot."""
        found: dict[tuple[object, str], str] = {}
        while unseen := [
            (namespace, name, module)
            for namespace, module in self._namespaces.items()
            for name in sorted(self._names & vars(namespace).keys())
            if (namespace, name) not in found
        ]:
            for namespace, name, module in unseen:
                found[namespace, name] = self._global(module, name, vars(namespace)[name], set())
        return sorted(filter(None, found.values()))

    def _struct(self, info: Any) -> object:
        if any(info is each for each in self._open):
            return "itself"
        self._note_class(info.cls)
        self._open.append(info)
        fields = [
            repr((each.encode_name, each.name, self.type(each.type), self._default(each)))
            for each in info.fields
        ]
        self._open.pop()
        by_position = getattr(info, "array_like", isinstance(info, types.NamedTupleType))
        options = [getattr(info, name, None) for name in _STRUCT_OPTIONS]
        return [fields if by_position else sorted(fields), options]

    def _default(self, field: types.Field) -> object:
        factory = field.default_factory
        if isinstance(factory, msgspec.StructMeta):
            return self.type(types.type_info(factory))
        # A factory is not called, since its result may be the time or a random id.
        given = [each for each in (field.default, factory) if each is not msgspec.NODEFAULT]
        return field.required, self.value(given)

    def _composite(self, value: Any) -> str:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            if not self._is_the_authors(value.__name__):
                return _library(value.__name__)
            self._namespaces[value] = value.__name__
            return "a module"
        if isinstance(value, type):
            self._note_class(value)
            if issubclass(value, enum.Enum):
                return self.value(set(value))
            return value.__qualname__
        if value is os.environ:
            return "the environment"  # `_function` adds the variables that the code names
        if isinstance(value, dict | MappingProxyType):  # its order may come from a set's
            return repr(sorted(map(self.value, value.items())))
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self.value, value)))
        if isinstance(value, tuple | list):
            return f"({', '.join(map(self.value, value))})"
        return self.value(self._parts(value))

    def _parts(self, value: Any) -> object:
        if isinstance(value, enum.Enum):
            return value.name, value.value
        if isinstance(value, property):
            return value.fget
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if inspect.getattr_static(value, "__wrapped__", None):  # as by `@cache` or `@classmethod`
            return value.__wrapped__
        if isinstance(value, attrgetter | methodcaller):
            self._names.update(re.findall(r"\w+", repr(value)))
        self._note_class(type(value))
        try:
            recipe = value.__reduce_ex__(4)  # what pickle needs to make the same object again
        except Exception:
            raise _Indescribable(type(value).__qualname__) from None
        if isinstance(recipe, str):
            return recipe
        return [list(each) if isinstance(each, Iterator) else each for each in recipe]

    def _function(self, function: FunctionType) -> str:
        module = function.__module__
        if not self._is_the_authors(module):
            held = getattr(function, "__wrapped__", None) or _closure(function)
            return f"{_library(module)} {function.__qualname__} {self.value(held)}"
        if function not in self._functions:
            codes = list(with_nested(function.__code__))
            names = {name for code in codes for name in code.co_names}
            # A text may name an attribute for `getattr`, or a variable of the environment.
            texts = {text for code in codes for text in code.co_consts if isinstance(text, str)}
            self._names |= names | texts
            used = {name: function.__globals__.get(name) for name in sorted(names)}
            closure = _closure(function)
            held = [closure, function.__defaults__, function.__kwdefaults__]
            variables = texts | {each for each in [*used.values(), *closure] if type(each) is str}
            parts = [
                function_source(function.__code__),
                [self._global(module, name, value, names | texts) for name, value in used.items()],
                held,
                texts,  # two lambdas on one line have the same source
                names & _ENVIRONMENT_READERS and {v: os.environ.get(v) for v in variables},
            ]
            self._functions[function] = fingerprint(self.value(parts))
        return self._functions[function]

    def _global(self, module: str, name: str, value: Any, mentioned: set[str]) -> str:
        """Describes a module's global or a class's attribute.

        Empty if it cannot affect the result.
        """
        is_field = inspect.ismemberdescriptor(value) or inspect.isgetsetdescriptor(value)
        if is_field or (name.startswith("__") and name not in _CALLED_UNNAMED):
            return ""
        if fields := sorted(mentioned.intersection(_fields_of(value))):
            # Of a settings struct, include only the fields that the code names. The others may be
            # set on workers alone, and would make their fingerprint differ from the producers'.
            self._note_class(type(value))
            value = [(field, getattr(value, field)) for field in fields]
        described = ""
        # A global such as a metric or a lock cannot be described, but does not affect keys either.
        # The source of its assignment is enough.
        with contextlib.suppress(_Indescribable):
            described = self.value(value)
        return f"{name} {described} {assignment_source(module, name)}"

    def _note_class(self, cls: Any) -> None:
        self._namespaces |= {
            each: each.__module__ for each in cls.__mro__ if self._is_the_authors(each.__module__)
        }

    def _is_the_authors(self, module: str) -> bool:
        """False for a library, which is not walked, as its state differs between processes."""
        package = _package_of(module)
        if package in sys.stdlib_module_names or package == "kubeshard":
            return False
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        return package in self._packages or not re.search(r"\b(site|dist)-packages\b", path)


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _library(module: str) -> str:
    """Identifies a library module by its source, or a standard one by its name alone.

    That lets producers and workers run different versions of Python.
    """
    if _package_of(module) in sys.stdlib_module_names:
        return module
    return fingerprint(module + module_source(module))


def _fields_of(value: Any) -> list[str]:
    if isinstance(value, msgspec.Struct):
        return list(value.__struct_fields__)
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return [each.name for each in dataclasses.fields(value)] if is_instance else []


def _closure(function: FunctionType) -> list[object]:
    held = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has not been assigned yet
            held.append(cell.cell_contents)
    return held
