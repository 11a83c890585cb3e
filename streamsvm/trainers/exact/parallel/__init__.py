"""One large problem on many workers or threads: shards that hold the rows, and blocks that are solved side by side."""
