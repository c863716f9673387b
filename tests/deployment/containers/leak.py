"""A plug-in that makes its PU take a gigabyte of memory on SIGUSR1."""

import signal

taken = []


def leak(*_):
    taken.extend(bytearray(b"x") * 2**20 for _ in range(1024))


signal.signal(signal.SIGUSR1, leak)
