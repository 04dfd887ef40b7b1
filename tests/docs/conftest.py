import pytest

from tests.docs.reader import Reader


@pytest.fixture
def reader(system, tmp_path):
    """At the shared server. What they leave there is removed."""
    client = system.client
    runs = {run.id for run in client.list_runs(active_only=True)}
    secrets = {secret.name for secret in client.list_secrets()}
    budgets = {budget.name for budget in client.list_budgets()}
    yield Reader(system, tmp_path / "reader")
    for name in {budget.name for budget in client.list_budgets()} - budgets:
        client.delete_budget(name)
    for name in {secret.name for secret in client.list_secrets()} - secrets:
        client.delete_secret(name)
    left = [run for run in client.list_runs(active_only=True) if run.id not in runs]
    for run in [client.stop_run(run.id, abort=True) for run in left]:
        system.finish(run, priced=False)
