"""Another try at a deployment's run, as a run of its own: while it waits, it holds no lock and no worker."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from prefect import get_client
from prefect.runtime import deployment, flow_run
from prefect.states import AwaitingRetry

from nextbar.output.progress import say


@dataclass(frozen=True)
class Retries:
    left: int
    minutes: float

    def schedule(self) -> bool:
        """Whether there will be another try. A run from a terminal has no deployment, and so gets none."""
        if self.left <= 0 or not deployment.id:
            return False
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(
                deployment.id,
                parameters=flow_run.parameters | {"retries": self.left - 1},
                state=AwaitingRetry(scheduled_time=datetime.now(UTC) + timedelta(minutes=self.minutes)),
            )
        say(f"Prefect will try again in {self.minutes:g} minutes.")
        return True
