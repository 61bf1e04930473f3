"""How well the policy selects and estimates. Run `python -m benchmarks.quality --help`."""
