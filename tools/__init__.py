"""Scripts that write parts of the manual."""
