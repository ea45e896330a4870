"""State of the process that no variable holds: settings, random streams and library versions."""
