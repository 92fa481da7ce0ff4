"""What must be the same through every door. A door's own test file plugs in like this:

    class TestMyDoor(OfferContract):        # EventContract, if it carries every event
        via = "mine"                        # what the ledger says signed; None: the agent itself

        @pytest.fixture
        async def door(self, sender, recipient):
            async def send(event):          # a dict, sent as `sender`; offers go to `recipient`
                return {"outcome": ..., "code": ..., "duplicate": ..., "differs": ...}
            yield send

`sender` and `recipient` are connected agents of the shared service. `send` returns the verdict's
fields as the door's real client got them.
"""

import asyncio

import pytest

from waiting import eventually


def gist(verdict):
    return verdict["outcome"], verdict["code"], verdict["duplicate"]


class OfferContract:
    via = None

    @pytest.fixture
    async def sender(self, cast):
        return await cast("sender")

    @pytest.fixture
    async def recipient(self, cast):
        return await cast("recipient")

    @pytest.fixture
    def offer(self, recipient, unique):
        brief = {"goal": "Grüße ✓", "next_step": "Read it", "payload": {"amount": 1}}
        names = {"id": unique("event"), "handoff": unique("report/7")}
        return {"type": "offer", **names, "to": recipient.name, "brief": brief}

    async def test_a_repeat_a_conflict_and_a_revoked_agent(
        self, door, offer, sender, recipient, cast
    ):
        assert gist(await door(offer)) == ("applied", "ok", False)
        assert gist(await door(offer)) == ("applied", "ok", True)
        respelled = offer["brief"] | {"payload": {"amount": 1.0}}
        again = offer | {"id": "again", "brief": dict(reversed(respelled.items()))}
        assert gist(await door(again)) == ("applied", "ok", True)

        other = offer | {"id": "other", "brief": offer["brief"] | {"goal": "Something else"}}
        conflict = await door(other)
        assert gist(conflict) == ("conflict", "handoff_conflict", False)
        assert list(conflict["differs"]) == ["brief.goal"]
        assert gist(await door(other)) == ("conflict", "handoff_conflict", True)

        assert [item.handoff for item in await recipient.inbox()] == [offer["handoff"]]
        view = await recipient.show(offer["handoff"])
        assert (view.sender, view.brief.goal) == (sender.name, offer["brief"]["goal"])

        admin = await cast("admin")
        await admin.apply({"type": "revoke", "name": sender.name})
        late = offer | {"id": "late", "handoff": f"{offer['handoff']}-late"}

        async def decided():
            # Cut off between its sending and its verdict, a call is pending until it is repeated.
            verdict = await door(late)
            return verdict["outcome"] != "pending" and verdict

        assert gist(await eventually(decided)) == ("rejected", "agent_revoked", False)
        assert gist(await door(offer)) == ("rejected", "agent_revoked", False)

        applied = await admin.sql(
            f"SELECT handoff, via FROM events WHERE author = '{sender.name}' "
            "AND outcome = 'applied' AND NOT duplicate"
        )
        assert applied == [{"handoff": offer["handoff"], "via": self.via}]


class EventContract(OfferContract):
    async def test_an_event_id_binds_its_content_and_only_one_call_gets_go(
        self, door, offer, sender, recipient, cast
    ):
        handoff, action = offer["handoff"], {"action": "mail.send", "object": offer["handoff"]}
        admin = await cast("admin")
        for party in (sender, recipient):
            await admin.apply({"type": "grant", "grant": party.name, "to": party.name, **action})
        await recipient.offer(sender.name, offer["brief"], id=handoff, scope=[action])

        accept = {"type": "accept", "id": "accept", "handoff": handoff}
        effect = {"type": "effect", "id": "effect", "handoff": handoff, "epoch": 1, "key": "k"}
        for event in (accept, effect | action | {"args": {"text": "hello"}}):
            verdicts = await asyncio.gather(door(event), door(event))
            assert sorted((*gist(verdict), verdict["go"]) for verdict in verdicts) == [
                ("applied", "ok", False, True),
                ("applied", "ok", True, False),
            ]

        conflict = await door(accept | {"lease": 60})
        assert gist(conflict) == ("conflict", "id_conflict", False)
        assert list(conflict["differs"]) == ["lease"]
