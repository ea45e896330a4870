"""What a step changed: finding it, recording it, and applying it again on a replay."""
