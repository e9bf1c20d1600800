"""A `Modality` for each kind of input: how its rows are read, fed, batched and described."""
