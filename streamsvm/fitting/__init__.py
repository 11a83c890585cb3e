"""The one pipeline of every fit: read, formulate, choose the kernel, train, guard an early stop, calibrate."""
