"""The running product: broker, aggregator, projector, web server and command line."""
