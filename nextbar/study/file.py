"""Reads and writes study files."""

import re
from pathlib import Path
from typing import Any

import yaml

from nextbar.errors import InputError
from nextbar.output.credentials import masked
from nextbar.output.storage import write_text
from nextbar.study.parsing import validated
from nextbar.study.settings import Study

MOST_BYTES, MOST_DEPTH = 5_000_000, 10
_NOTHING = ("", "~", "null", "none")
# Blocks whose values go to a library, or to the backtest, as YAML types them.
_TYPED = ("params", "search", "kwargs", "trading")


def read_study(path: Path) -> Study:
    """The study in a YAML file, with its paths taken from the file's folder."""
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}. Check the path.") from None
    return parse_study(text, str(path), path.resolve().parent)


def parse_study(text: bytes, origin: str, folder: Path) -> Study:
    try:
        return validated(Study, _settings(text)).anchored(folder)
    except yaml.YAMLError as error:
        detail = masked(" ".join(str(error).replace('in "<byte string>",', "at").split()))
        raise InputError(
            f"{origin} is not valid YAML: {detail}. Write `setting: value` lines, indent with spaces and save as UTF-8."
        ) from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def write_study(path: Path, study: Study) -> None:
    write_text(path, study_text(study))


def study_text(study: Study) -> str:
    # Defaults are written too, so that the study means the same if a later release changes one.
    settings = study.model_dump(mode="json") | study.model_dump(
        mode="json", include={"tables", "universe", "rates", "returns"}, exclude_none=True
    )
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _settings(source: bytes) -> dict[str, Any]:
    if len(source) > MOST_BYTES:
        raise InputError(f"It is over the limit of {MOST_BYTES:,} bytes for a study file. Pass prices with --file.")
    _refuse_expansion(source)
    root = yaml.compose(source, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        raise InputError("It holds no settings. Write lines such as `symbols: [AAPL, MSFT]`.")
    settings = {}
    for key, node in _pairs(root, fold_case=True).items():
        if not _is_nothing(node):
            settings[key] = _value(node, typed=key in _TYPED)
    return settings


def _is_nothing(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in _NOTHING


def _refuse_expansion(source: bytes) -> None:
    """Refuse aliases and deep nesting, by which a small YAML file can expand to fill the memory."""
    depth = 0
    for event in yaml.parse(source, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise InputError(f"It nests deeper than the limit of {MOST_DEPTH} levels. No setting needs more than 5.")
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"*{event.anchor} is a YAML alias. Write the value out, or put a file pattern in quotes.")


def _pairs(node: yaml.MappingNode, *, fold_case: bool = False) -> dict[str, yaml.Node]:
    pairs = {}
    for key_node, value in node.value:
        key = str(key_node.value).strip()
        key = re.sub(r"[\s-]+", "_", key.lower()) if fold_case else key
        if key in pairs:
            raise InputError(f"{key} is set twice (again on line {key_node.start_mark.line + 1}). Keep one.")
        pairs[key] = value
    return pairs


def _value(node: yaml.Node, *, typed: bool) -> Any:
    """Scalars stay text, for the study to convert: YAML itself reads the symbols ON and 0700 as True and 448."""
    if isinstance(node, yaml.MappingNode):
        return {key: _value(child, typed=typed or key in _TYPED) for key, child in _pairs(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_value(child, typed=typed) for child in node.value]
    if not typed or getattr(node, "style", None):
        return node.value
    if re.fullmatch(r"[-+]?[\d.]+e[-+]?\d+", node.value, re.IGNORECASE):
        return float(node.value)
    return None if node.value == "None" else yaml.constructor.SafeConstructor().construct_object(node)
