"""One trainer for every plugin. The only part of calwrap that is built on torch."""
