"""From a bearer token to the connected agent that it stands for."""

from batonlog import Agent
from batonlog_service.doors.tokens import Tokens
from batonlog_service.workspace import Workspace


class Gateway:
    """Keeps one connection for each agent. The ledger records `via` with all that it signs."""

    def __init__(self, workspace: Workspace, via: str) -> None:
        self.tokens = Tokens(workspace)
        self._workspace, self._via = workspace, via
        self._agents: dict[str, Agent] = {}

    async def authenticate(self, authorization: str | None) -> Agent:
        """Takes an `Authorization` header. Raises `BadToken`, `Revoked` or `Unreachable`."""
        return await self.agent(self.tokens.check(authorization).agent)

    async def agent(self, name: str) -> Agent:
        if (agent := self._agents.get(name)) is None:
            url, folder = self._workspace.url, self._workspace.folder
            agent = Agent(name, url=url, data=folder, via=self._via, exact=True)
            self._agents[name] = agent
        session, _ = await agent.connect()
        if session.ended is not None:
            # The broker refused its key. That is for good, unless the key was only replaced.
            refused = session.link.credentials.signer.public
            await agent.close()
            if agent.address.credentials().signer.public == refused:
                raise session.ended
            await agent.connect()
        return agent

    async def close(self) -> None:
        while self._agents:
            await self._agents.popitem()[1].close()
