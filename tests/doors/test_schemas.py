"""`batonlog schema`: its documents are well formed, and agree with the service's own decoder."""

import json
import re

import jsonschema
import jsonschema_rs
import pytest
from click.testing import CliRunner
from faststream.specification.asyncapi.v3_0_0.schema import ApplicationSchema
from schemathesis import openapi

from batonlog_events.events import EVENT_TYPES
from batonlog_events.parsing import parse_event
from batonlog_events.verdict import Refusal
from batonlog_service.cli import main
from batonlog_service.doors.http.app import api_route
from batonlog_service.workspace import Workspace

OFFER = {"type": "offer", "handoff": "h", "to": "w", "brief": {"goal": "g", "next_step": "n"}}


def printed(*name):
    return json.loads(CliRunner().invoke(main, ["schema", *name], catch_exceptions=False).stdout)


@pytest.mark.parametrize("name", ["events", "offer", "verdict", "queries", "handoff", "inbox"])
def test_json_schemas_are_valid(name):
    assert jsonschema_rs.meta.is_valid(printed(name))


def test_the_default_has_every_event():
    assert set(printed()["discriminator"]["mapping"]) == set(EVENT_TYPES)


@pytest.mark.parametrize(
    ("event", "valid"),
    [
        (OFFER, True),
        (OFFER | {"escalate_to": ["boss"], "accept_within": 1.5}, True),
        ({"type": "revoke", "name": "writer"}, True),
        ({"type": "revoke", "name": "writer\n"}, False),
        ({"type": "revoke", "name": "writerZ!"}, False),
        (OFFER | {"colour": "red"}, False),
        (OFFER | {"brief": {"goal": "g"}}, False),
        (OFFER | {"accept_within": 0}, False),
        (OFFER | {"handoff": "h" * 257}, False),
        (OFFER | {"type": "gift"}, False),
    ],
)
def test_the_schema_and_the_decoder_agree(event, valid):
    try:
        decodes = bool(parse_event(json.dumps(event | {"id": "1"}).encode()))
    except Refusal:
        decodes = False
    # This validator's patterns are ECMAScript's, as the standard has it.
    assert jsonschema_rs.is_valid(printed(), event) == decodes == valid


def test_the_openapi_document_is_valid_and_has_every_route(tmp_path):
    document = printed("openapi")
    openapi.from_dict(document).validate()
    served = {route.path_format for route in api_route(Workspace(tmp_path)).app.routes}
    assert served == {f"/v1{path}" for path in (*document["paths"], "/openapi.json")}


def test_the_asyncapi_document_is_valid_and_its_references_resolve():
    document = printed("asyncapi")
    assert set(ApplicationSchema.model_validate(document).channels) == {"intake", "ask", "inbox"}
    assert document["channels"]["intake"]["address"] == "baton.{workspace}.in.{agent}"
    for reference in set(re.findall(r'"\$ref": "#/([^"]+)"', json.dumps(document))):
        target = document
        for step in reference.split("/"):
            target = target[step]
    push = jsonschema.Draft7Validator(document | {"$ref": "#/components/schemas/Push"})
    assert push.is_valid({"batonlog": 1, "replies": [{"nonce": "00", "value": [1]}]})
    assert not push.is_valid({"replies": []})
    jsonschema.Draft7Validator.check_schema(document["components"]["schemas"]["Envelope"])
