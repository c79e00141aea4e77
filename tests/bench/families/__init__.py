"""One module per family. Each has BENCHMARKS, which maps a name to a function from a lab to a Result."""
