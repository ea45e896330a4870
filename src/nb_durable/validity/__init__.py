"""Whether something recorded still holds, and so whether a step replays. Nothing here executes or stores."""
