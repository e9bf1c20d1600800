"""Figures and records as text, the same in the terminal, in spreadsheets and in reports."""
