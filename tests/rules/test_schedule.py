from random import Random

import pytest

from batonlog_events import schedule as module


@pytest.mark.parametrize("seed", range(5))
def test_each_handoff_comes_up_once_and_never_late(seed, monkeypatch):
    monkeypatch.setattr(module, "_FRESH_MAX", 5)
    monkeypatch.setattr(module, "_STALE_ENTRIES_MIN", 0)
    random, schedule, expected = Random(seed), module.Schedule(), {}
    for now in range(3000):
        name, due = str(random.randrange(30)), now + random.choice([1, 5, 50, 5000])
        if random.random() < 0.4:
            schedule.forget(name)
            expected.pop(name, None)
        else:
            schedule.wake_by(name, due)
            expected[name] = min(due, expected.get(name, due))
        assert not expected or schedule.next_due() <= min(expected.values())
        while (popped := schedule.pop_due(now)) is not None:
            assert expected.pop(popped) == now
        assert all(due > now for due in expected.values())
