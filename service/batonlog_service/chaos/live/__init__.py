"""Real processes under real faults. Nothing here is a switch in the product."""
