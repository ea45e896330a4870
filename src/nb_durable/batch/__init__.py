"""Running a notebook unattended."""
