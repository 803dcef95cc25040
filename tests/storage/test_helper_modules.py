"""A file of the user's code carries the modules beside it that it imports."""

import subprocess
import sys

import cloudpickle

from nextbar.study import user_code

MAIN = "import numpy\nimport own_rates\nfrom own_kit.sums import total\n\ndef f():\n    return total(own_rates.RATE)\n"


def write_code(folder, rate):
    (folder / "own_kit").mkdir(parents=True, exist_ok=True)
    (folder / "main.py").write_text(MAIN)
    (folder / "own_rates.py").write_text(f"RATE = {rate}")
    (folder / "own_kit" / "__init__.py").write_text("ONE = 1")
    (folder / "own_kit" / "sums.py").write_text("from . import ONE\n\ndef total(x):\n    return x + ONE")
    (folder / "numpy.py").write_text("raise SystemExit")  # The installed one comes first.
    return f"{folder}/main.py:f"


def test_each_version_keeps_its_own_helpers(tmp_path):
    old = user_code.load(write_code(tmp_path, 10))
    new = user_code.load(write_code(tmp_path, 20))
    assert (old.target(), new.target()) == (11, 21) and old.source != new.source


def test_stored_source_and_pickles_run_where_the_files_are_not(tmp_path):
    code = user_code.load(write_code(tmp_path / "code", 30))
    (tmp_path / "stored").write_bytes(cloudpickle.dumps((code.source, cloudpickle.dumps(code.target))))
    script = (
        "import pickle; from nextbar.study.user_code import load\n"
        "source, pickled = pickle.load(open('stored', 'rb'))\n"
        "print(pickle.loads(pickled)(), load('/gone/main.py:f', source).target())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == ["31", "31"]


def test_a_file_with_no_helpers_is_stored_as_it_is(tmp_path):
    (file := tmp_path / "alone.py").write_text("import json\n\ndef f(): ...")
    assert user_code.load(f"{file}:f").source == file.read_bytes()
