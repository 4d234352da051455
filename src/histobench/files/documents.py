"""JSON and YAML."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from histobench.errors import InputError
from histobench.files.atomic import write_text
from histobench.files.text import read_text

MAX_YAML_BYTES = 1024**2
MAX_YAML_VALUES = 100_000


def plain(value: Any) -> Any:
    """Reduce a result to JSON's types: objects through their `to_dict`, NaN and infinity to None."""
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path | str) else value  # YAML takes no subclass of str


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value) + "\n")


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply (the limit is about 900 levels).") from error


class _Lacking(InputError, LookupError):
    """A key is missing from a `Record`. It is also a `LookupError`, so that templates can treat the key as optional."""


class Record(dict[str, Any]):
    """A JSON object that histobench wrote to `path`. A key that it lacks is bad input, not a crash."""

    def __init__(self, content: Any, path: Path) -> None:
        if not isinstance(content, dict):
            raise InputError(f"{path} is damaged, or was not written by histobench.")
        super().__init__(content)
        self._path = path

    def __missing__(self, key: str) -> Any:
        raise _Lacking(f"{self._path} is damaged, or was not written by histobench: it lacks {key}.")


def read_record(path: Path) -> Record:
    return Record(read_json(path), path)


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, of which PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return node


def _count_values(node: yaml.Node, so_far: int = 0) -> int:
    """Count a YAML node's values with aliases expanded, up to the limit: a few lines can stand for billions."""
    so_far += 1
    if so_far > MAX_YAML_VALUES:
        raise yaml.YAMLError(f"it holds more than the limit of {MAX_YAML_VALUES:,} values")
    if isinstance(node, yaml.CollectionNode):
        for item in node.value:
            for child in item if isinstance(item, tuple) else [item]:
                so_far = _count_values(child, so_far)
    return so_far


def parse_yaml(text: str, *, source: object) -> Any:
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        _count_values(node)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        blanks = " Replace its tabs and no-break spaces with spaces." if {"\t", "\xa0"} & set(text) else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.{blanks}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply (the limit is about 200 levels).") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file of `key: value` lines."""
    content = parse_yaml(read_text(path, max_bytes=MAX_YAML_BYTES), source=path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return {str(key): value for key, value in content.items()}


def write_yaml(path: Path, value: Any) -> None:
    write_text(path, yaml.safe_dump(plain(value), sort_keys=False, allow_unicode=True))
