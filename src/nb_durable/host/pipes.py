"""Looking into a pipe without reading it."""

import sys

if sys.platform == "win32":

    def unread(descriptor: int) -> bool:
        return False  # ipykernel captures no descriptors there

else:
    import fcntl
    import termios

    def unread(descriptor: int) -> bool:
        return any(fcntl.ioctl(descriptor, termios.FIONREAD, b"\0\0\0\0"))
