"""Puts the service under faults, real and simulated, and judges what comes of it."""
