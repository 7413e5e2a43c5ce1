"""The Temporal worker. `python worker.py` is `fleetwarden worker`."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from importlib.metadata import version

from temporalio.client import Client
from temporalio.worker import Interceptor, Worker

from activities.act import action_activities
from activities.decide import ModelTurns, SettingsJudge
from activities.diagnose import Diagnostics
from activities.heartbeat import Heartbeats
from activities.journal import decision_activities
from activities.notify import Announcer
from activities.observe import Observer
from activities.reload import Reloader
from activities.services import Services
from fleetwarden.clock import Clock
from fleetwarden.config.environment import load_secrets
from fleetwarden.config.settings import Settings
from fleetwarden.decisions import Decisions
from workflows.diagnose import DiagnoseWorkflow
from workflows.fleet import FleetWorkflow
from workflows.reload import ReloadWorkflow, WorkerQuery

WORKFLOWS = (FleetWorkflow, DiagnoseWorkflow, ReloadWorkflow)


def build_worker(
    client: Client,
    settings: Settings,
    clock: Clock,
    services: Services | None = None,
    task_queue: str = "",
    interceptors: Sequence[Interceptor] = (),
    reloader: Reloader | None = None,
) -> Worker:
    """Secrets come from the environment. Pass `services` to choose them, or to close the clients."""
    services = services or Services(settings, load_secrets(settings), clock)
    reloader = reloader or Reloader(services)
    diagnostics = Diagnostics(services)
    return Worker(
        client,
        task_queue=task_queue or settings.fleet.workflow_id,
        workflows=WORKFLOWS,
        activities=[
            Observer(services).observe,
            *decision_activities(Decisions(SettingsJudge(services))),
            ModelTurns(services).model_turn,
            diagnostics.collect_evidence,
            diagnostics.apply_rules,
            diagnostics.investigate,
            diagnostics.ask_host,
            diagnostics.check_citations,
            *action_activities(services),
            Announcer(services).announce,
            reloader.reload,
        ],
        interceptors=[*interceptors, Heartbeats(), WorkerQuery(reloader.report)],
        build_id=version("fleetwarden"),  # the default hashes every loaded module, which takes a second
        max_cached_workflows=50,
        # After a crash, the next worker gets the fleet in 2 s instead of 10.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        # A create that is under way gets to record its reply.
        graceful_shutdown_timeout=timedelta(seconds=8),
    )


if __name__ == "__main__":
    import runpy

    sys.argv[1:1] = ["worker"]
    runpy.run_module("starter", run_name="__main__")
