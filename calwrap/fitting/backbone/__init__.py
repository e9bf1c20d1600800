"""The model and the rows that a head is fitted on."""
