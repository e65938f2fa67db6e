"""Reads the KEY=VALUE pairs of --cfg-options."""

import argparse
import ast
import re
from typing import Any

from mmengine.config import DictAction


class KeyValues(argparse.Action):
    """mmengine's syntax, and dicts as a config writes them. Nothing is run."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        options = dict(getattr(namespace, self.dest) or {})
        for pair in values:
            key, equals, text = pair.partition("=")
            try:
                if not (key and equals):
                    raise ValueError("it has no KEY=")
                options[key.strip()] = _parse(text.strip())
            except (AssertionError, SyntaxError, TypeError, ValueError) as error:
                raise argparse.ArgumentError(
                    self,
                    f"cannot read {pair!r} ({error}). Write KEY=VALUE, in quotes if it has spaces "
                    "or brackets, as in \"model.backbone.act_cfg=dict(type='AdaShiftB')\". "
                    "The config and other plain arguments go before this option.",
                ) from None
        setattr(namespace, self.dest, options)


def _parse(text: str) -> Any:
    if re.match(r"[\[(\s]*(dict\(|\{)", text):
        return _value_of(ast.parse(text, mode="eval").body)
    # mmengine drops all spaces, those of a path or a class's name too.
    guarded = re.sub(r"(?<=[^\s,\[(]) (?=[^\s,\])])", "\0", text)
    return _with_spaces(DictAction._parse_iterable(guarded))


def _with_spaces(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_with_spaces, value))
    return value.replace("\0", " ") if isinstance(value, str) else value


def _value_of(node: Any) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {each.arg: _value_of(each.value) for each in node.keywords}
    if isinstance(node, ast.Dict):
        return dict(zip(map(_value_of, node.keys), map(_value_of, node.values), strict=True))
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_value_of, node.elts))
    # A shell takes the quotes off text.
    text = ast.unparse(node).replace(" - ", "-")
    if not isinstance(node, ast.Constant) and re.fullmatch(r"[A-Za-z_][\w.-]*", text):
        return DictAction._parse_int_float_bool(text)
    return ast.literal_eval(node)
