"""Which MLflow server holds a workspace's runs and models, and which experiment there is a study's own.

A workspace remembers its server. Otherwise a shell without MLFLOW_TRACKING_URI would start a second registry, whose
version numbers would enter the ledger.
"""

import os

from mlflow import MlflowClient
from mlflow.entities import Experiment

from nextbar.errors import InputError
from nextbar.output.credentials import with_password, without_password
from nextbar.study.workspace import Workspace
from nextbar.tracking.database import ready_database

OWNER = "nextbar.workspace"  # a tag of experiments and runs: the id of their workspace
OWN_DATABASE = "local"

# MLflow's defaults wait four minutes before saying that a server is unreachable.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


def outside_server(workspace: Workspace) -> str | None:
    """The URI of the workspace's MLflow server or database, or None if that is the mlflow.db in its folder."""
    stamp, asked = workspace.stamp, os.environ.get("MLFLOW_TRACKING_URI")
    own_file = workspace.root / "mlflow.db"
    # 0.1.0 and 0.2.0 did not note their server.
    is_noted, known = "tracking" in stamp, stamp.get("tracking")
    if not asked:
        if not is_noted and workspace.names() and not own_file.exists():
            raise InputError(
                f"The workspace {workspace.location} has studies and no mlflow.db. Set MLFLOW_TRACKING_URI to the "
                "server that has their models, or restore that file. To go on without those models, run "
                f"`nextbar init --tracking {OWN_DATABASE}`."
            )
        uri = known or OWN_DATABASE
    elif not workspace.database and asked in (f"sqlite:///{own_file}", workspace.servers().get("mlflow")):
        uri = known or OWN_DATABASE
    elif (uri := without_password(asked)) != known:
        is_bound = workspace.database or ((known or not is_noted) and workspace.names())
        # Asked first in any case, so that an address which does not answer is never noted.
        if not _has_runs_of(workspace, MlflowClient(with_password(uri))) and is_bound:
            held = own_file if known in (None, OWN_DATABASE) else known
            raise InputError(
                f"MLFLOW_TRACKING_URI names {uri}, and the workspace keeps its models in {held}. Unset the variable. "
                f"To change servers and leave the models behind, run `nextbar init --tracking {uri}`."
            )
    # One machine may know a shared workspace's server by another address.
    if uri != known and not workspace.database and workspace.records.is_writable:
        workspace.amend_stamp(tracking=uri)
    return None if uri == OWN_DATABASE else with_password(uri)


def tracking_uri(workspace: Workspace) -> str:
    return outside_server(workspace) or workspace.servers().get("mlflow") or ready_database(workspace)


def _has_runs_of(workspace: Workspace, client: MlflowClient) -> bool:
    if client.search_experiments(max_results=1, filter_string=f"tags.`{OWNER}` = '{workspace.id}'"):
        return True
    found = [one.experiment_id for one in map(client.get_experiment_by_name, workspace.names()) if one]
    identities = (workspace.id, *workspace.stamp.get("copy_of", ())) if found else ()
    return any(client.search_runs(found, f"tags.`{OWNER}` = '{one}'", max_results=1) for one in identities)


def own_experiment(workspace: Workspace, client: MlflowClient, study: str) -> tuple[str, Experiment | None]:
    """The study's name on the server, and its experiment if it has one yet.

    The first workspace to use a name keeps it. Any other adds its id, so that none takes another's champion.
    """
    named, apart = client.get_experiment_by_name(study), f"{study}-{workspace.id[:8]}"
    if workspace.stamp.get("tracking") in (None, OWN_DATABASE) or (named and named.tags.get(OWNER) == workspace.id):
        return study, named
    if own := client.get_experiment_by_name(apart):
        return apart, own
    if not named:
        return study, None
    if OWNER not in named.tags:  # The user made it, or an earlier release did.
        condition, oldest_first = f"tags.`{OWNER}` != ''", ["start_time ASC"]
        first = client.search_runs([named.experiment_id], condition, max_results=1, order_by=oldest_first)
        if not first or first[0].data.tags[OWNER] == workspace.id:
            if named.lifecycle_stage == "active":
                client.set_experiment_tag(named.experiment_id, OWNER, workspace.id)
            return study, named
    return apart, None
