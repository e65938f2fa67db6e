"""Refuses a description that could import a module, call a function or read a file."""

import re
from collections.abc import Collection, Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import Any

from ..errors import InputError
from . import vocabulary as words

_PARTS = {"scope", "model", "pipeline", "channels_last", "scoring"}
_SCORING_PARTS = {"dataset", "metrics", "batch_size", "num_workers"}
_WORD = re.compile(r"[\w.-]*|\d+/\d+", re.ASCII)
# A pickle can refer to one list many times, and to itself.
_MOST_VALUES, _DEEPEST = 200_000, 30


def check(description: Any) -> list[str]:
    """Returns the types in it that the running program has registered, and no library."""
    _require_plain(description)
    if not _has_parts(description, _PARTS) or description["scope"] not in words.SCOPES:
        raise InputError("its description of the model is damaged")
    if not (isinstance(description["model"], dict) and _is_list_of_dicts(description["pipeline"])):
        raise InputError("its description has no model or no pipeline")
    checker = _Checker(description["scope"])
    for part in ("model", "pipeline"):
        checker.visit(description[part], (part,), description["scope"])
    if (scoring := description["scoring"]) is not None:
        _check_scoring(scoring)
    return checker.own_types


class _Checker:
    def __init__(self, scope: str) -> None:
        self.scope = scope
        self.own_types: list[str] = []

    def visit(self, node: Any, path: tuple[str, ...], scope: str) -> None:
        place = ".".join(path)
        if isinstance(node, dict):
            scope = node.get("_scope_", scope)
            _refuse_sources(node, place)
            if scope not in words.SCOPES:
                raise InputError(f"{place} has the unknown scope {scope!r}")
            for option in (each for each in node if each != "_scope_"):
                self.visit(node[option], (*path, option), scope)
        elif isinstance(node, list | tuple):
            for each in node:
                self.visit(each, path, scope)
        elif isinstance(node, str):
            if path[-1] in words.TYPE_OPTIONS:
                self._check_type(node, path, scope)
            elif path[-1] not in words.TEXT_OPTIONS or not _WORD.fullmatch(node):
                raise InputError(f"{place} is the text {node[:60]!r}, which might name a file")

    def _check_type(self, written: str, path: tuple[str, ...], scope: str) -> None:
        place = ".".join(path)
        if any(written in words.PLAIN_TYPES.get(".".join(path[-n:]), ()) for n in (1, 2)):
            return
        prefix, _, name = written.rpartition(".")
        scope, registry = prefix or scope, _registry_for(path)
        kind = _registered(name, scope, registry) if scope in words.SCOPES else None
        # A builder that ignores `_scope_` would not find it, and would import that name.
        if kind is None or (
            not (prefix or _registered(name, self.scope, registry)) and find_spec(name)
        ):
            raise InputError(
                f"{place} is {written[:60]!r}, which is not registered. A checkpoint cannot "
                "import a module, so in Python import the one that defines it first"
            )
        module = kind.__module__
        if module.partition(".")[0] not in words.LIBRARIES and isinstance(kind, type):
            self.own_types.append(name)
        elif registry == "TRANSFORMS" and name not in words.STEPS:
            raise InputError(f"the pipeline has the step {name}, which might read a file")
        elif module.startswith(words.READING_MODULES) or not (
            isinstance(kind, type) or module.startswith("mmadashift.")
        ):
            raise InputError(f"{place} is {name}, which reads files of its own")


def _registry_for(path: tuple[str, ...]) -> str:
    if path[0] == "pipeline":
        return "TRANSFORMS"
    owner = path[-2]
    is_module = owner.endswith(("encoder", "decoder"))
    return "TASK_UTILS" if owner.endswith(words.TASK_UTIL_ENDINGS) and not is_module else "MODELS"


def _registered(name: str, scope: str, registry: str) -> Any:
    """Unlike `Registry.get`, this never takes the name for a module's."""
    own = getattr(import_module(f"{scope}.registry"), registry)
    own.import_from_location()
    return next((r.module_dict[name] for r in (own, own.parent) if name in r.module_dict), None)


def _refuse_sources(node: dict[str, Any], place: str) -> None:
    is_timm = words.is_timm(node)
    for option, value in node.items():
        if value and (option in words.SOURCE_OPTIONS or (is_timm and "pretrained" in option)):
            raise InputError(f"{place}.{option} names something to read")
    if is_timm and node.get("pretrained") is not False:
        raise InputError(f"{place} would download weights")


def _check_scoring(scoring: Any) -> None:
    if not (
        _has_parts(scoring, _SCORING_PARTS)
        and all(isinstance(scoring[key], int) for key in ("batch_size", "num_workers"))
        and _is_one_of(scoring["dataset"], words.DATASETS, words.DATASET_OPTIONS)
        and _is_list_of_dicts(scoring["metrics"])
        and all(_is_one_of(m, words.METRICS, words.METRIC_OPTIONS) for m in scoring["metrics"])
    ):
        raise InputError("its description of the scoring is damaged, or names a file")


def _is_one_of(part: Any, types: Collection[str], options: Collection[str]) -> bool:
    return (
        isinstance(part, dict)
        and str(part.get("type")) in types
        and all(option in options for option in part)
        and all(re.fullmatch(r"[\w-]+", v) for v in _values(part, 0) if isinstance(v, str))
    )


def _has_parts(node: Any, parts: set[str]) -> bool:
    return isinstance(node, dict) and node.keys() == parts


def _is_list_of_dicts(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(isinstance(each, dict) for each in node)


def _require_plain(description: Any) -> None:
    if next(islice(_values(description, 0), _MOST_VALUES, None), ...) is not ...:
        raise InputError("its description of the model is too large")


def _values(node: Any, depth: int) -> Iterator[Any]:
    yield node
    if depth > _DEEPEST:
        raise InputError("its description of the model is nested too deeply")
    if type(node) is dict:
        for key in node:
            is_name = isinstance(key, str) and key.isidentifier()
            if not is_name or (key.startswith("_") and key != "_scope_"):
                raise InputError(f"it has the option {key!r}, which is no plain name")
    elif node is not None and type(node) not in (bool, int, float, str, list, tuple):
        raise InputError(f"it has an object of the class {type(node).__name__}")
    if type(node) in (dict, list, tuple):
        for child in node.values() if type(node) is dict else node:
            yield from _values(child, depth + 1)
