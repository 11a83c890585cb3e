"""Blocks of dense or CSR rows, the sources that hand them out, and views of those."""
