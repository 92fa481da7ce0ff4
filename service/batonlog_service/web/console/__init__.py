"""The web console: pages rendered here, from queries signed by whoever is logged in."""
