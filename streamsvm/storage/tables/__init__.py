"""CSV, TSV and Parquet files and data frames, which pyarrow reads. It loads only when a table is used."""
