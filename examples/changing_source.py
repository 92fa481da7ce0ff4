"""Research, writing, and a price list that changes in between.

With `batonlog serve` running:

    batonlog agent add analyst author
    python examples/changing_source.py
"""

import asyncio
import tempfile
from pathlib import Path

from batonlog import Agent, Brief, Claim, Result


async def main(folder):
    prices = folder / "prices.txt"
    prices.write_text("40")

    # `roots` is where an agent may look at real files. It looks nowhere else.
    author = Agent("author", roots=[folder])

    @author.handler()
    async def write(task):
        for uri, version in (await task.changed_sources()).items():
            print("The price list has changed, so what was seen in it is a draft again.")
            await task.recheck(uri, version, holds=False)
        print(task.brief.render())
        price, source = prices.read_text(), task.brief.sources[0]
        seen = Claim("price-now", "observation", f"A seat costs {price}", [source.uri], draft=False)
        return Result(f"A seat costs {price} euros.", claims=[seen])

    async with Agent("analyst", roots=[folder]) as analyst, author:
        source = await analyst.pin(prices, binding=True)
        brief = Brief(
            goal="One sentence on our price",
            next_step="Write it from the price list",
            summary="A seat costs 40, and that should suit small firms.",
            sources=[source],
            claims=[
                Claim("price", "observation", "A seat costs 40", [source.uri], draft=False),
                Claim("market", "assumption", "Small firms will pay that"),
            ],
            open_points=["Does the price include tax?"],
        )
        handoff = await analyst.offer("author", brief)

        prices.write_text("45")

        writing = asyncio.create_task(author.serve())
        print("\nResult:", await handoff.result())
        writing.cancel()
        await asyncio.wait([writing])


with tempfile.TemporaryDirectory() as name:
    asyncio.run(main(Path(name)))
