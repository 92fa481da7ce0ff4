"""An OpenAI Agents agent that delegates durably, and mails only through the gate.

Its first attempt dies after the mail has gone. The second repeats neither the handoff nor the mail.
The model is scripted, so this needs no key. With `batonlog serve` running:

    batonlog agent add helpdesk responder drafter
    batonlog grant helpdesk mail.send 'customer/*' --may delegate
    batonlog grant responder mail.send 'customer/*'
    python examples/openai_agents_tools.py
"""

import asyncio

import agents
from agents.testing import ScriptedModel, assistant_message, function_call

from batonlog import Agent, Brief, Retry, Scope
from batonlog.openai_agents import gated_tool, handoff_tool

agents.set_tracing_disabled(True)

get_draft = handoff_tool("drafter", "Has a colleague draft a text.")


@gated_tool("mail.send", "customer/{customer}", key="reply/{customer}")
def send_mail(customer: int, text: str) -> str:
    """Sends a mail to a customer."""
    print(f"Mailing customer {customer}: {text}")
    return "sent"


def scripted_model():
    draft = {"goal": "An apology", "next_step": "Draft it", "answer": None}
    return ScriptedModel(
        [
            [function_call("hand_to_drafter", draft, call_id="1")],
            [function_call("send_mail", {"customer": 42, "text": "We are sorry."}, call_id="2")],
            [assistant_message("The customer has our apology.")],
        ]
    )


responder, drafter = Agent("responder"), Agent("drafter")


@responder.handler()
async def respond(task):
    agent = agents.Agent(name="responder", model=scripted_model(), tools=[get_draft, send_mail])
    run = await agents.Runner.run(agent, task.brief.render(), context=task)
    if task.attempt == 1:
        raise Retry("as if the process had died here")
    return run.final_output


@drafter.handler()
async def draft(task):
    print("Drafting:", task.brief.goal)
    return "We are sorry."


async def main():
    async with Agent("helpdesk") as helpdesk, responder, drafter:
        working = [asyncio.create_task(agent.serve()) for agent in (responder, drafter)]
        brief, scope = Brief("Calm customer 42", "Apologise"), [Scope("mail.send", "customer/42")]
        handoff = await helpdesk.offer("responder", brief, scope=scope, backoff=0)
        print("Result:", await handoff.result())
        for worker in working:
            worker.cancel()
        await asyncio.wait(working)


asyncio.run(main())
