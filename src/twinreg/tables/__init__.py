"""From a file, frame or stream to typed columns."""
