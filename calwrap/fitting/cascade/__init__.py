"""`--first`: a first model, the rows that it keeps, and what that gains."""
