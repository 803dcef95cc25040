"""A study's URL takes its secret from a Secret block of Prefect."""

import pytest
from prefect.blocks.system import Secret

from nextbar.errors import InputError
from nextbar.output.credentials import masked, with_secrets


def test_a_block_is_filled_in_and_then_masked(prefect):
    Secret(value="k3y-of-the-vendor").save("vendor-key", overwrite=True)
    url = with_secrets("http://127.0.0.1/${block:vendor-key}/bars.csv")
    assert url == "http://127.0.0.1/k3y-of-the-vendor/bars.csv"
    assert masked(f"{url} was refused") == "http://127.0.0.1/***/bars.csv was refused"


def test_a_block_that_is_missing_empty_or_out_of_reach_is_named(prefect, monkeypatch):
    with pytest.raises(InputError, match="no Secret block named absent"):
        with_secrets("${block:absent}")
    Secret(value="").save("blank", overwrite=True)
    with pytest.raises(InputError, match="Secret block blank is empty"):
        with_secrets("${block:blank}")
    monkeypatch.delenv("PREFECT_API_URL")
    with pytest.raises(InputError, match="Set PREFECT_API_URL"):
        with_secrets("${block:blank}")
