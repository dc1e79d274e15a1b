"""Average precision, benchmarks and their reports."""
