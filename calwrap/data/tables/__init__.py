"""Every format of table, as Arrow blocks of just the columns that are asked for."""
