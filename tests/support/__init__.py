"""Real servers for the tests, the benchmarks and `make services`."""
