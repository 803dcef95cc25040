import re

import pytest

from nextbar.services.prefect_database import create_database, upgraded_by_prefect


@pytest.mark.slow
def test_a_new_database_is_the_one_that_prefects_migrations_make(tmp_path):
    def clauses(home):
        """Alembic writes a table's constraints in any order."""
        home.mkdir(exist_ok=True)
        statements = upgraded_by_prefect(home).split(";\n")
        return sorted(sorted(re.split(r",? ?\n\s*", statement)) for statement in statements)

    create_database(tmp_path / "ours" / "prefect.db")
    migrated = clauses(tmp_path / "theirs")
    assert len(migrated) > 100 and clauses(tmp_path / "ours") == migrated
