"""All that knows of older formats. It runs once, on reading, and the rest of calwrap sees only today's."""
