"""The real aggregator, rules and client on a virtual clock, network, disk and broker."""
