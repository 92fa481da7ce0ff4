"""What a model does through MCP, here by script: it finds an offer, takes it, and delivers.

batonlog serve &
batonlog agent add mcp-lead mcp-coder
python examples/mcp_client.py
"""

import asyncio
import os

from mcp import Client, StdioServerParameters

from batonlog import Agent, Brief


async def main() -> None:
    server = StdioServerParameters(
        command="batonlog",
        args=["mcp", "--as", "mcp-coder"],
        env={"BATONLOG_DATA": os.environ.get("BATONLOG_DATA", ".batonlog")},
    )
    async with Agent("mcp-lead") as lead, Client(server) as model:
        brief = Brief(goal="The login test passes", next_step="Find out why it fails")
        handoff = await lead.offer("mcp-coder", brief)

        inbox = await model.call_tool("inbox", {"wait": 30})
        offered = inbox.structured_content["items"][0]["handoff"]
        accepted = await model.call_tool("accept", {"handoff": offered})
        print(accepted.content[0].text)

        epoch = accepted.structured_content["epoch"]
        await model.call_tool("complete", {"handoff": offered, "epoch": epoch, "result": "fixed"})
        print("result:", await handoff.result())


asyncio.run(main())
