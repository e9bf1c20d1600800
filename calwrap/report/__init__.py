"""Offline HTML reports, for one file and for a study."""
