"""Holds the program's place under supervisord."""

import signal

if __name__ == "__main__":
    signal.pause()
