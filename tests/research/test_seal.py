"""Which seal a study keeps when a run gives none."""

from datetime import date

import pytest

from nextbar.research.seal import note_seal_origin, with_saved_seal
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace

SEAL = date(2020, 1, 1)


@pytest.mark.parametrize(
    ("by_flag", "is_whole", "kept"),
    [(True, False, SEAL), (True, True, SEAL), (False, False, SEAL), (False, True, None)],
)
def test_only_a_whole_study_removes_a_seal_and_only_one_that_it_set(tmp_path, by_flag, is_whole, kept):
    workspace, sealed = Workspace.open(tmp_path, create=True), Study(demo=True, holdout=SEAL)
    note_seal_origin(workspace, sealed, by_flag=by_flag)
    workspace.save(sealed)
    assert with_saved_seal(workspace, Study(demo=True), is_whole=is_whole).holdout == kept
    assert with_saved_seal(workspace, Study(demo=True, name="other"), is_whole=is_whole).holdout is None
