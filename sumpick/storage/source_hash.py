"""Hashes of user-defined code, computed from its source text. Installed libraries and sumpick are not user code."""

import ast
import importlib
import importlib.util
import inspect
import re
import secrets
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from sumpick.storage.files import compute_digest
from sumpick.storage.fingerprint import UNCACHEABLE_PREFIX

SOURCE_HASH_PREFIX = "source-"
_COMPONENT_NAMES = ("pattern", "flags", "func", "args", "keywords", "__func__", "__self__")
_FRAMEWORKS = {"sumpick", "pytorch_lightning", "lightning_fabric", "torch", "transformers", *sys.stdlib_module_names}


class _SourceUnavailableError(Exception):
    """Loaded code has no source file, or differs from it."""


def get_definition(function: Any) -> type | FunctionType:
    """Return the function or class that defines the callable `function`, which may be a partial or an instance."""
    while isinstance(function, partial):
        function = function.func
    function = function.__self__ if isinstance(function, MethodType) else inspect.unwrap(function)
    return function if isinstance(function, type | FunctionType) else type(function)


def compute_source_hash(cls: type | FunctionType) -> str | None:
    """Return a hash of the user code that `cls` can reach, or None if there is none or its source is unavailable."""
    with suppress(_SourceUnavailableError):
        if (code := _UserCode(cls)).roots:
            return SOURCE_HASH_PREFIX + compute_digest(code.select_statements())[:12]
    return None


def compute_code_cache_key(cls: type | FunctionType, *values: object) -> str | None:
    """Return a key for data that `cls` computes from `values`, or None if `cls` has no user code.

    It also covers the current values of the globals that the code names, which the source may not determine. If the
    source is unavailable or a value is cyclic, a fingerprint that includes the key is not cacheable.
    """
    if not (code := _UserCode(cls)).roots:
        return None
    arguments = None
    with suppress(_SourceUnavailableError, RecursionError):
        arguments = code.serialize_value(values)
        return compute_digest(arguments, code.describe_state())
    return UNCACHEABLE_PREFIX + compute_digest(arguments, _get_class_token(cls))


@cache
def _get_class_token(cls: type | FunctionType) -> str:
    return secrets.token_hex(8)


@cache
def _is_installed(path: Path) -> bool:
    """Return whether a package manager installed `path`, in any directory. An editable install does not count."""
    entry = re.compile(rf"^{re.escape(path.name)}[/,]", re.MULTILINE)
    records = (file.read_text(encoding="utf-8") for file in path.parent.glob("*.dist-info/RECORD"))
    return path.parent.name in ("site-packages", "dist-packages") or any(map(entry.search, records))


@cache
def _parse_module(module: ModuleType, _spec_id: int) -> tuple[list[ast.stmt], list[CodeType]]:
    """Return the top-level statements of `module`, excluding `if __name__ == "__main__"`, and their compiled code.

    The source file is read once per import or reload, so later edits are ignored, as they are by the interpreter.
    """
    if hasattr(module, "__path__") and not getattr(module, "__file__", None):  # a namespace package
        return [], []
    try:
        tree = ast.parse(Path(module.__file__ or "").read_bytes())
    except (AttributeError, OSError, SyntaxError, ValueError) as error:
        raise _SourceUnavailableError from error
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if __name__ == '__main__'")]
    compiled = [compile(tree, "", "exec", dont_inherit=True)]
    for code in compiled:
        compiled += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return tree.body, compiled


def _get_source_module(definition: Any) -> ModuleType:
    """Return the module of a function or class, after checking that the module's source matches the loaded code."""
    module = sys.modules.get(definition.__module__) or ModuleType("")
    compiled = _parse_module(module, id(module.__spec__))[1]
    is_edited = any(f.__code__ not in compiled for f in _get_functions(definition) if f.__module__ == module.__name__)
    path = definition.__qualname__.split(".")
    is_local_class = isinstance(definition, type) and ("<locals>" in path or path[0] not in compiled[0].co_names)
    if is_edited or is_local_class:
        raise _SourceUnavailableError
    return module


def _get_functions(definition: Any) -> list[FunctionType]:
    """Return `[definition]` for a function. For a class, return its methods with decorators unwrapped.

    Generated methods, such as the `__init__` of a dataclass, are omitted.
    """
    if not isinstance(definition, type):
        return [definition]
    members = (getattr(member, "fget", getattr(member, "func", member)) for member in vars(definition).values())
    functions = (inspect.unwrap(member) for member in members if inspect.isroutine(member))
    return [f for f in functions if isinstance(f, FunctionType) and f.__code__.co_filename != "<string>"]


class _UserCode:
    """The user code that a class or a function depends on.

    `roots` are the user-defined classes in its MRO, and the user functions patched into its sumpick base classes.
    """

    def __init__(self, cls: type | FunctionType) -> None:
        self.modules: dict[str, ModuleType] = {}
        if isinstance(cls, FunctionType):  # a metric's package is user code even if it is installed
            self.packages = {cls.__module__.partition(".")[0]}
            self.roots: list[Any] = [cls] if self.is_user_module(cls.__module__) else []
            return
        stock_bases = tuple(base for base in cls.__mro__ if base.__module__.startswith("sumpick."))
        # A package that subclasses sumpick's classes is user code even if it is installed.
        self.packages = {base.__module__.partition(".")[0] for base in cls.__mro__ if issubclass(base, stock_bases)}
        candidates = [*cls.__mro__, *(function for base in stock_bases for function in _get_functions(base))]
        self.roots = [value for value in candidates if self.is_user_module(value.__module__)]

    def is_user_module(self, name: str | None) -> bool:
        if (package := (name or "__main__").partition(".")[0]) in _FRAMEWORKS:
            return False
        module = sys.modules.get(package)
        spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(package)
        locations = (spec.submodule_search_locations or [spec.origin]) if spec else []
        return package in self.packages or not any(_is_installed(Path(path)) for path in locations if path)

    def select_statements(self) -> list[str]:
        """Return the normalized source of the modules of `roots`, and of the user modules that they import.

        Unreferenced functions and classes are omitted, unless a decorator or `getattr` could reach them.
        """
        self.modules |= {root.__module__: _get_source_module(root) for root in self.roots}
        names = {root.__qualname__.partition(".")[0] for root in self.roots}
        selected: dict[ast.stmt, str] = {}
        while pending := [
            (module, node)
            for module in self.modules.values()
            for node in _parse_module(module, id(module.__spec__))[0]
            if node not in selected and _is_reachable(node, names)
        ]:
            for module, node in pending:
                selected[node] = ast.unparse(node)
                names.update(re.findall(r"\w+", selected[node]))
                self._import_user_modules(module, node)
        return list(selected.values())

    def _import_user_modules(self, importer: ModuleType, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = "" if isinstance(node, ast.Import) else "." * node.level + f"{node.module or ''}.".lstrip(".")
                for alias in node.names:
                    with suppress(Exception):  # the name may end in an attribute, or the import may never be executed
                        parts = importlib.util.resolve_name(prefix + alias.name, importer.__package__).split(".")
                        for name in accumulate(parts, "{}.{}".format) if self.is_user_module(parts[0]) else ():
                            self.modules[name] = importlib.import_module(name)

    def describe_state(self) -> list[Any]:
        """Return the selected statements, and the values of the globals and class attributes that they reference."""
        root_count, statements = len(self.roots), self.select_statements()
        definitions = (text for text in statements if re.search(r"\b(def|class|lambda)\b", text))
        names = sorted(set(re.findall(r"\b(?!__)\w+", " ".join(definitions))))
        namespaces = map(vars, [*self.modules.values(), *self.roots])
        state = [{name: namespace[name] for name in names if name in namespace} for namespace in namespaces]
        description = [statements, self.serialize_value([state, [_get_functions(root) for root in self.roots]])]
        return description if len(self.roots) == root_count else self.describe_state()

    def serialize_value(self, value: Any) -> Any:
        """Return `value` in JSON-serializable form, and add the user functions and classes in it to `roots`."""
        if value is None or isinstance(value, str | bytes | int | float | complex | Path | range):
            return repr(value)
        if method := next((name for name in ("tolist", "to_csv") if hasattr(type(value), name)), None):
            return compute_digest(repr(getattr(value, method)()))  # an array, a tensor or a table
        if isinstance(value, set | frozenset):
            return sorted(compute_digest(self.serialize_value(item)) for item in value)
        if isinstance(value, list | tuple | Mapping):
            return [self.serialize_value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        if isinstance(value, re.Pattern | partial | MethodType):
            return self.serialize_value([getattr(value, name, None) for name in _COMPONENT_NAMES])
        value = inspect.unwrap(value) if inspect.isroutine(value) else value
        if isinstance(value, type | FunctionType) and self.is_user_module(value.__module__):
            self.roots += [] if value in self.roots else [value]
            state = [getattr(value, name, None) for name in ("__qualname__", "__defaults__", "__kwdefaults__")]
            if isinstance(value, FunctionType) and "<" in value.__qualname__:  # a lambda or a closure has namesakes
                state += [*value.__code__.co_positions(), *(cell.cell_contents for cell in value.__closure__ or ())]
            return self.serialize_value(state)
        has_state = isinstance(value, SimpleNamespace | Namespace) or is_dataclass(type(value))
        if has_state or self.is_user_module(type(value).__module__):
            return self.serialize_value([type(value), getattr(value, "__dict__", None)])
        return getattr(value, "__qualname__", type(value).__qualname__)


def _is_reachable(node: ast.stmt, names: set[str]) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return True
    return bool(node.decorator_list or names & {node.name, "getattr", "globals"})
