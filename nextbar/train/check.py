"""`nextbar check`: all that a run does before its first fit, and an account of every row."""

from dataclasses import asdict, dataclass
from typing import Any

from nextbar.data.market import MarketData
from nextbar.errors import InputError
from nextbar.output.formats import records
from nextbar.train.plan import Plan
from nextbar.train.prepare import PrepareLog, prepare


@dataclass(frozen=True, eq=False)
class Inspection:
    data: MarketData  # as it was read
    plan: Plan
    reached: PrepareLog
    refusal: str | None

    @property
    def losses(self) -> dict[str, int]:
        """Rows by the reason that they are not fitted and scored."""
        study, reached, screened = self.plan.study, self.reached, self.reached.screened
        losses = {"the sealed hold-out": len(self.data.bars) - reached.unsealed_bars} if study.holdout else {}
        also = "" if study.timeline.windows == "day" else f", and resampling by the {study.interval}"
        kept = len(screened.bars) if screened else 0
        losses[f"errors and repeats in the bars (on_error: {study.on_error}){also}"] = reached.unsealed_bars - kept
        if screened and reached.dataset:
            members = int(screened.members.sum())
            if screened.universe or kept > members:
                losses["outside the universe" if screened.universe else "added to end a return on"] = kept - members
            losses[f"warm-up: the first {screened.timeline.warm_up} bars of each symbol"] = members - len(
                reached.dataset.keys
            )
            losses |= reached.dataset.row_losses
        return losses

    def as_json(self) -> dict[str, Any]:
        bars, remarks, losses = self.data.bars, self.reached.remarks, self.losses
        errors = int((remarks.findings["severity"] == "error").sum())
        return {
            "symbols": bars["symbol"].nunique(),
            "bars": len(bars),
            "first_date": f"{bars['date'].min():%F}",
            "last_date": f"{bars['date'].max():%F}",
            "fields": [str(one) for one in self.data.fields],
            "inputs": (self.reached.screened or self.data).inputs,
            "findings": records(self.data.timeline.zoned(remarks.findings)),
            "excluded": [asdict(one) for one in remarks.excluded],
            "notes": list(remarks.notes),
            "losses": [{"reason": reason, "rows": rows} for reason, rows in losses.items()],
            "usable_rows": len(bars) - sum(losses.values()),
            "error": self.refusal or (f"The checks found {errors:,} error{'s' * (errors > 1)}." if errors else None),
        }


def check_study(data: MarketData, plan: Plan) -> Inspection:
    reached = PrepareLog(data.remarks)
    try:
        prepare(data, plan, log=reached)
    except InputError as refusal:
        return Inspection(data, plan, reached, str(refusal))
    return Inspection(data, plan, reached, None)
