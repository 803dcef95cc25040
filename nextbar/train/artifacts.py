"""The files of a training run that later commands read back, and the snapshots of its market data."""

from pydantic import BaseModel

from nextbar.data.market import MarketData
from nextbar.data.stored import StoredMarket
from nextbar.study.settings import Study
from nextbar.study.workspace import study_record
from nextbar.tracking.store import Tracker

PREDICTIONS, SUMMARY, REPORT, INPUTS = "predictions.parquet", "summary.json", "report.html", "inputs.json"


class Provenance(BaseModel):
    """A run's data: as it was read, and as it passed the first gate."""

    run_id: str
    read: StoredMarket
    screened: StoredMarket


def stored_market(tracker: Tracker, run_id: str, *, screened: bool = True) -> MarketData:
    """The market data of a training run, from its snapshots."""
    if INPUTS in {file.path for file in tracker.client.list_artifacts(run_id)}:
        with tracker.downloaded(run_id, INPUTS) as folder:
            provenance = Provenance.model_validate_json((folder / INPUTS).read_bytes())
        snapshot = provenance.screened if screened else provenance.read
    else:  # The first release had bars alone.
        run = tracker.client.get_run(run_id).data
        snapshot = StoredMarket(bars=run.tags["nextbar.screened_hash"] if screened else run.params["data_hash"])
    return snapshot.load(tracker.workspace.snapshots)


def snapshot_data(tracker: Tracker, data: MarketData, just_saved: StoredMarket | None = None) -> StoredMarket:
    intact = just_saved.references.values() if just_saved else ()
    return StoredMarket.save(tracker.workspace.snapshots, data, intact=intact)


def trained_bars_record(study: Study) -> str:
    """The document that names the snapshot of an intraday study's last training, from which its schedule follows."""
    return study_record(study.title, f"bars-{study.interval}")
