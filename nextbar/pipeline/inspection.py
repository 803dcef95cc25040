"""`nextbar check`: both gates with no training, and an account of every row."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from nextbar.data.checks import screen_bars
from nextbar.data.sessions import check_calendar
from nextbar.data.sources import load_source
from nextbar.features.dataset import build_dataset
from nextbar.features.matrix import WARM_UP, check_feature_settings
from nextbar.output.records import records
from nextbar.pipeline.prepare import dataset_findings
from nextbar.study.settings import Study


def inspect_data(study: Study, cache: Path | None) -> dict[str, Any]:
    check_calendar(study)
    check_feature_settings(study)
    loaded = load_source(study, cache or Path())
    screened = screen_bars(loaded.bars, on_error=study.on_error, calendar=study.calendar)
    findings, notes = screened.findings, [*loaded.notes, *screened.notes]
    excluded = loaded.excluded + screened.excluded
    losses = {f"errors and repeats in the bars (on_error: {study.on_error})": len(loaded.bars) - len(screened.bars)}
    if not screened.refusal:
        dataset = build_dataset(screened.bars, study, loaded.timezones)
        findings = pd.concat([findings, dataset_findings(dataset, study)], ignore_index=True)
        notes += dataset.notes
        excluded += dataset.excluded
        losses[f"warm-up: the first {WARM_UP} bars of each symbol"] = len(screened.bars) - len(dataset.keys)
        losses |= dataset.row_losses
    errors = int((findings["severity"] == "error").sum())
    return {
        "symbols": loaded.bars["symbol"].nunique(),
        "bars": len(loaded.bars),
        "first_date": f"{loaded.bars['date'].min():%F}",
        "last_date": f"{loaded.bars['date'].max():%F}",
        "findings": records(findings),
        "excluded": [asdict(one) for one in excluded],
        "notes": notes,
        "losses": [{"reason": reason, "rows": rows} for reason, rows in losses.items()],
        "usable_rows": len(loaded.bars) - sum(losses.values()),
        "error": screened.refusal or (f"The checks found {errors:,} error{'s' * (errors > 1)}." if errors else None),
    }
