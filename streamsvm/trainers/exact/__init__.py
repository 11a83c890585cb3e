"""The exact trainer: a warm start, then one finish, which ends in a certificate and its audit."""
