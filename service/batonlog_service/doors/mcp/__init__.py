"""The MCP server. Only `server` and `transports` load the `mcp` library."""
