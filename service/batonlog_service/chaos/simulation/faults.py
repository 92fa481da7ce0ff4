"""What strikes a simulated world at a time, and not at a step. Each fault ends by itself."""

from collections.abc import Callable

from batonlog_service.aggregator.leader import LEADER_SUBJECT
from batonlog_service.chaos.simulation.loop import Process
from batonlog_service.chaos.simulation.world import World

# Longer than a standby waits, so that the paused leader wakes to find a rival.
FAULT_SECONDS_MAX = 3.0


def _aggregator(world: World) -> Process:
    return world.random.choice(list(world.aggregators.values()))


def _lasts(world: World) -> float:
    return world.random.uniform(0.1, FAULT_SECONDS_MAX)


def pause(world: World) -> None:
    if (victim := _aggregator(world)).alive:
        world.loop.pause(victim)
        world.later(_lasts(world), world.loop.resume, victim)


def racing_writers(world: World) -> None:
    """Each aggregator is told that no other is leading, and takes over again and again."""
    world.network.unrouted = world.workspace.subjects.internal(LEADER_SUBJECT)
    world.later(_lasts(world), setattr, world.network, "unrouted", "")


def dropped_connection(world: World) -> None:
    for connection in list(world.network.connections):
        if world.random.random() < 0.4:
            connection.cut()


def broker_restart(world: World) -> None:
    world.network.is_up = False
    for connection in list(world.network.connections):
        connection.cut()
    world.broker.forget_consumers()
    for stream in world.broker.streams.values():
        stream.ids.clear()
    world.later(_lasts(world) / 3, setattr, world.network, "is_up", True)


def full_disk(world: World) -> None:
    world.broker.is_full = True
    world.later(_lasts(world), setattr, world.broker, "is_full", False)


def deleted_consumer(world: World) -> None:
    world.broker.forget_consumers()


def deleted_intake(world: World) -> None:
    world.broker.streams.pop(world.workspace.subjects.intake_stream, None)


def clock_jump(world: World) -> None:
    _aggregator(world).clock_offset += world.random.choice((-3600, -1, 1, 3600))


FAULTS: list[Callable[[World], None]] = [
    pause,
    pause,
    racing_writers,
    racing_writers,
    dropped_connection,
    broker_restart,
    full_disk,
    deleted_consumer,
    deleted_intake,
    clock_jump,
]
