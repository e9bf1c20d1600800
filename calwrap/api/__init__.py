"""The public calls. Each checks its options, then takes its data down the layers once."""
