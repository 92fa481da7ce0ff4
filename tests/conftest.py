"""Real services for the tests. Starting one costs over a second of CPU, so most tests share."""

import os

import pytest
from hypothesis import HealthCheck, settings

from batonlog_service.scratch import Service, scratch_service

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """For tests that harm no process. Use `cast` and `unique` to stay out of each other's way."""
    with scratch_service() as service:
        yield service


@pytest.fixture
def own(tmp_path):
    """For tests that kill, restart or count everything."""
    with Service(tmp_path / "workspace") as service:
        yield service


@pytest.fixture
def unique():
    """`unique("report")` is the same within a test, and different in every other."""
    suffix = os.urandom(4).hex()
    return lambda name: f"{name}-{suffix}"


@pytest.fixture
async def cast(shared, unique):
    """`await cast("writer", roles=[...])` is a new, connected agent of the shared service."""
    agents = []

    async def add(name, roles=(), accepts_from=(), **options):
        if name != "admin":
            shared.add(name := unique(name), roles=roles, accepts_from=accepts_from)
        agents.append(agent := shared.agent(name, **options))
        await agent.connect()
        return agent

    yield add
    for agent in agents:
        await agent.close()


@pytest.fixture
async def ann(cast):
    return await cast("ann")


@pytest.fixture
async def bo(cast):
    return await cast("bo")
