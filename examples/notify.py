"""Tell a Slack channel of nextbar's events, and of scheduled runs that crash. Run it once."""

import os

from prefect.automations import Automation, EventTrigger, SendNotification
from prefect.blocks.notifications import SlackWebhook

# Daily and train deployments have this tag. Experiments do not, since somebody is watching them.
UNATTENDED = {"prefect.resource.role": "tag", "prefect.resource.id": "prefect.tag.nextbar-unattended"}


def notify(channel, events="nextbar.*"):
    """`channel` is any of Prefect's notification blocks."""
    block = channel.save("nextbar", overwrite=True)
    crash = "{{ flow.name }}/{{ deployment.name }} crashed: {{ flow_run.state.message }}"
    for name, trigger, body in (
        ("nextbar's events", EventTrigger(expect={events}), "{{ event.payload.message }}"),
        ("nextbar's crashes", EventTrigger(expect={"prefect.flow-run.Crashed"}, match_related=UNATTENDED), crash),
    ):
        action = SendNotification(block_document_id=block, subject="{{ event.event }}", body=body)
        Automation(name=name, trigger=trigger, actions=[action]).create()


if __name__ == "__main__":
    notify(SlackWebhook(url=os.environ["SLACK_WEBHOOK_URL"]))
