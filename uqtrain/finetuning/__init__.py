"""Training a backbone itself, one network at a time. Importing `settings` loads no torch."""
