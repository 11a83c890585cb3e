"""Files: HDF5 datasets, models, checkpoints and scratch; LIBSVM text, models and ranges."""
