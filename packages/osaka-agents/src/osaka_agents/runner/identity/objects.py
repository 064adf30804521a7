"""A deterministic, hashable encoding of arbitrary Python objects.

A pickle is unsuitable: its bytes depend on object identity and set order, and it names a class
without its definition.
"""

import copyreg
import dataclasses
import functools
import inspect
import os
import re
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from osaka_agents.common.hashing import compute_hash
from osaka_agents.runner.identity.parsing import SCALAR_TYPES, find_operands
from osaka_agents.runner.identity.sources import is_user_module

MAX_OBJECTS = 1_000_000
MAX_PATH_LENGTH = 4096
_OBJECT_REFERENCE = re.compile(r"([\w.]+):([\w.]+)")
# Caches, source positions and annotations, which do not affect behaviour.
_IGNORED_CLASS_MEMBERS = re.compile(
    r"_abc_impl|__(dict|weakref|doc|module|firstlineno|static_attributes|slotnames|annotat\w*"
    r"|dataclass_\w+|orig_bases|parameters)__"
)


class ObjectEncoder:
    """Encodes objects for `compute_hash`, and collects the modules and paths that they refer to.

    JSON values and arrays encode as themselves.

    Args:
        excluded: Objects that enter by position only.

    Attributes:
        modules: Those that define the classes and functions that were encoded by name.
        paths: The existing files and directories that were named.
        problems: What could not be encoded, and entered by its type only.
    """

    def __init__(self, excluded: Iterable[object] = ()) -> None:
        self.modules: set[str] = set()
        self.paths: set[str] = set()
        self.problems: list[str] = []
        # The values keep temporary objects alive, so that no id is reused.
        self._visited = {id(each): (index, each) for index, each in enumerate(excluded)}
        self._count = 0

    def encode(self, value: Any) -> Any:
        """Return the encoding of `value`."""
        try:
            return self._encode_recursively(value, is_nested=False)
        except (RecursionError, OverflowError):
            self.problems.append(f"a {type(value).__name__} is too large or too deeply nested")
            return type(value).__name__

    def collect_references(self, value: Any) -> None:
        """Collect the paths and modules that strings in `value` name, without encoding it."""
        if isinstance(value, str | os.PathLike):
            self._add_reference(os.fsdecode(value))
        elif isinstance(value, Mapping | list | tuple | set | frozenset):
            for item in value.values() if isinstance(value, Mapping) else value:
                self.collect_references(item)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            for each in dataclasses.fields(value):
                self.collect_references(getattr(value, each.name, None))

    def _encode_recursively(self, value: Any, *, is_nested: bool = True) -> Any:
        """Encode a value. `is_nested` means inside an object, where dict order can matter."""
        self._count += 1
        if self._count > MAX_OBJECTS:
            raise OverflowError
        if isinstance(value, str | os.PathLike):
            definition = self._add_reference(text := os.fsdecode(value))
            return text if definition is None else [text, definition]
        if type(value) in (*SCALAR_TYPES, bytes):
            return value
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return value
        if type(value) in (list, tuple):
            return [self._encode_recursively(item, is_nested=is_nested) for item in value]
        if type(value) is dict and not is_nested and all(type(k) in SCALAR_TYPES for k in value):
            return {
                key: self._encode_recursively(item, is_nested=False) for key, item in value.items()
            }
        if type(value) in (set, frozenset):
            return ["set", sorted(compute_hash(self._encode_recursively(item)) for item in value)]
        if id(value) in self._visited:
            return ["reference", self._visited[id(value)][0]]
        self._visited[id(value)] = (len(self._visited), value)
        try:
            return self._encode_object(value)
        except (RecursionError, OverflowError):
            raise
        except Exception as error:  # A user's `__getstate__` may raise anything.
            self.problems.append(f"a {type(value).__name__} cannot be serialised ({error})")
            return ["opaque", type(value).__name__]

    def _encode_object(self, value: Any) -> Any:
        if hasattr(type(value), "untyped_storage"):
            return ["tensor", compute_hash(value.to_dense()), value.requires_grad]
        if type(value) is dict:
            return ["dict", self._encode_recursively(list(value.items()))]
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return ["module", value.__name__]
        if isinstance(value, type | FunctionType):
            return self._encode_definition(value)
        if isinstance(value, CodeType):
            signature = [value.co_argcount, value.co_kwonlyargcount, value.co_varnames]
            body = [value.co_code, value.co_exceptiontable, value.co_names]
            return [signature, body, self._encode_recursively(value.co_consts)]
        if isinstance(value, property):
            return self._encode_recursively([value.fget, value.fset])
        if isinstance(value, functools.cached_property):
            return self._encode_recursively(value.func)
        if inspect.ismethod(value):
            return self._encode_recursively([value.__func__, value.__self__])
        if inspect.getattr_static(value, "__wrapped__", None):  # As a static or cached method has.
            return self._encode_recursively([type(value), value.__wrapped__])
        if inspect.ismemberdescriptor(value):
            return value.__name__
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # A global name, as for a built-in function.
            self.modules.add(module := getattr(value, "__module__", None) or "builtins")
            return [module, reduced]
        # After the callable, its arguments and the state come iterators of list and dict items.
        return self._encode_recursively(
            [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
        )

    def _encode_definition(self, value: Any) -> Any:
        """Encode a class or function by name if a file defines it, and otherwise by content."""
        module = value.__module__ or "builtins"
        name = f"{module}:{value.__qualname__}"
        is_user_code = is_user_module(module)
        if not is_user_code or is_defined_in_file(value):
            self.modules.add(module)
        if is_defined_in_file(value) or (isinstance(value, type) and not is_user_code):
            return name
        if isinstance(value, type):
            members = [m for m in vars(value).items() if not _IGNORED_CLASS_MEMBERS.fullmatch(m[0])]
            return [
                name,
                self._encode_recursively([value.__bases__, sorted(members, key=lambda m: m[0])]),
            ]
        code = value.__code__
        parts = [code, value.__defaults__, value.__kwdefaults__]
        parts += [_read_cell(cell) for cell in value.__closure__ or ()]
        if is_user_code:
            self.modules |= find_operands(code, "IMPORT_NAME")
            names = find_operands(code, "LOAD_GLOBAL", "LOAD_NAME") & value.__globals__.keys()
            parts += [(each, value.__globals__[each]) for each in sorted(names)]
        return [name, self._encode_recursively(parts)]

    def _add_reference(self, text: str) -> Any:
        """Collect what `text` names. Return the encoding of an object that no file defines."""
        if len(text) > MAX_PATH_LENGTH or not text.strip("/\\"):  # A separator, not the root.
            return None
        if os.path.isfile(text) or os.path.isdir(text):  # noqa: PTH112, PTH113 (`Path` can raise)
            self.paths.add(text)
        if not (match := _OBJECT_REFERENCE.fullmatch(text)):
            return None
        self.modules.add(match[1])
        target = getattr(module := sys.modules.get(match[1]), match[2], None)
        return (
            None
            if target is None or hasattr(module, "__file__")
            else self._encode_recursively(target)
        )


def is_defined_in_file(value: Any) -> bool:
    """Return whether the qualified name of a class or function resolves to it, in a file."""
    found: Any = sys.modules.get(value.__module__)
    if not getattr(found, "__file__", None):
        return False
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _read_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable is unassigned.
        return None
