"""Many runs of train, export and evaluate, from one TOML file."""
