"""The agent card."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from a2a.types import AgentCard
from google.protobuf.json_format import ParseDict, ParseError

from batonlog_service.a2a.handler import ANY_MEDIA_TYPE

_MODES = ["text/plain", "application/json", ANY_MEDIA_TYPE]
# These say how the server works, so they are not the operator's to change.
_FIXED = ("supported_interfaces", "capabilities", "security_schemes", "security_requirements")


def read_card(path: Path) -> AgentCard:
    """The fields that an operator sets. A `ValueError` says what is wrong with the file."""
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
        card: AgentCard = ParseDict(fields, AgentCard())
    except (OSError, ValueError, ParseError, RecursionError) as error:
        raise ValueError(f"{path} is no agent card in UTF-8 JSON: {error}") from None
    for field, _ in card.ListFields():
        if field.name in _FIXED:
            raise ValueError(f"{path} sets {field.json_name}, which the server fills in")
    return card


def agent_card(recipient: str, url: str, needs_token: bool, given: AgentCard | None) -> AgentCard:
    description = f"Hands work to {recipient} as a durable, auditable batonlog handoff."
    skill = {"id": "handoff", "name": recipient, "description": description, "tags": ["handoff"]}
    fields = {
        "name": recipient,
        "description": description,
        "version": version("batonlog"),
        "skills": [skill],
        "defaultInputModes": _MODES,
        "defaultOutputModes": _MODES,
        "capabilities": {"streaming": True, "pushNotifications": False},
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
    }
    if needs_token:
        fields["securitySchemes"] = {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        fields["securityRequirements"] = [{"schemes": {"token": {}}}]
    card: AgentCard = ParseDict(fields, AgentCard())
    if given is not None:
        for field, _ in given.ListFields():
            card.ClearField(field.name)
        card.MergeFrom(given)
    return card
