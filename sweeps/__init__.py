"""The built-in sweeps, one TOML file a table."""
