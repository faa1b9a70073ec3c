"""The `psom` command. Each command imports its work lazily, so that help answers at once."""
