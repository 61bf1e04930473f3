"""The running service: Kafka, Redis, metrics and the clock around the core."""
