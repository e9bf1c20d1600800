"""From a file's answers, with few labels or none, to whether it is still right. `monitor` and `serve` share this."""
