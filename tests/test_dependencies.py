"""What the package imports, it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    for path in (ROOT / "nextbar").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    extras = [listed for extra, listed in PROJECT["optional-dependencies"].items() if extra not in ("dev", "docs")]
    declared = {name_of(one) for listed in (PROJECT["dependencies"], *extras) for one in listed}
    providers = packages_distributions()
    imported = set(imported_packages()) - {"nextbar", *sys.stdlib_module_names}
    assert {name for name in imported if declared.isdisjoint(map(name_of, providers.get(name, [name])))} == set()


def test_exchange_calendars_is_recent_enough_for_pandas_3():
    (floor,) = (one.partition(">=")[2] for one in PROJECT["dependencies"] if name_of(one) == "exchange-calendars")
    assert tuple(map(int, floor.split("."))) >= (4, 13)
