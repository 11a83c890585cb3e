"""Problems so small that Python would take longer over each than its solve does. They are trained in batches."""
