"""The local store finds exactly what was saved, whatever it remembers of earlier misses."""

import sqlite3
from contextlib import closing
from random import Random

import pytest

from batonlog_events.evolve import load_state
from batonlog_events.ledger import Head
from batonlog_events.table import Table
from batonlog_service.aggregator.store import SqliteStore


@pytest.mark.parametrize("seed", range(3))
def test_lookups_agree_with_a_dict(tmp_path, seed):
    random, expected = Random(seed), {}
    with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
        state = load_state(store)
        for step in range(6000):
            key = "".join(random.choices("a\0é\uffff😀", k=random.randint(1, 4)))
            assert state.sources.get(key) == expected.get(key)
            if random.random() < 0.1:
                state.sources.put(key, expected.setdefault(key, str(step)))
            if (dice := random.random()) < 0.06:
                store.shelve(state, {})
            if dice < 0.02:
                store.save(state, Head())


@pytest.mark.parametrize("seed", range(3))
def test_a_restart_has_the_rows_that_stay_in_memory_and_finds_the_others(tmp_path, seed):
    random, expected = Random(seed), {}
    for _ in range(5):
        with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
            state = load_state(store)
            state.tables.append(table := Table("texts", str, store, stays=str.isupper))
            assert table.in_memory == {key: row for key, row in expected.items() if row.isupper()}
            assert {key: table[key] for key in expected} == expected
            for round in range(5):
                for key in map(str, random.sample(range(400), 150)):
                    expected[key] = random.choice("aA") * random.randint(1, 2000)
                    table.put(key, expected[key])
                store.shelve(state, {})
                assert {key: table[key] for key in expected} == expected
                if round % 2 == 0:
                    store.save(state, Head())


@pytest.mark.parametrize("place", ["header", "schema"])
def test_damage_that_sqlite_reports_oddly_counts_as_damage(tmp_path, place):
    SqliteStore(path := tmp_path / "store.sqlite").close()
    data = bytearray(path.read_bytes())
    data[18 if place == "header" else data.index(b"TABLE records")] ^= 0x80
    path.write_bytes(data)
    with pytest.raises(sqlite3.DatabaseError, match=f"its {place} is damaged"):
        SqliteStore(path)


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE resident_keys SET key = 'other'",
        "UPDATE sources SET key = CAST(key AS BLOB)",
        "UPDATE sources SET number = NULL",
    ],
)
def test_a_damaged_key_or_place_is_not_taken_for_a_missing_row(tmp_path, harm):
    with closing(SqliteStore(path := tmp_path / "store.sqlite")) as store:
        state = load_state(store)
        state.keys.put("key", "ann")
        state.sources.put("uri", "1")
        store.shelve(state, {})
        store.save(state, Head())
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(harm)
    with closing(SqliteStore(path)) as store, pytest.raises(sqlite3.DatabaseError):
        load_state(store).sources.get("uri")
