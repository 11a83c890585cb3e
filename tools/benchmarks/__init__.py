"""One module per topic; tools/bench.py runs them and writes the benchmark page."""
