"""The package's one exception."""

import enum


class Status(enum.IntEnum):
    """The kinds of failure, numbered as tombola_status in C."""

    BAD_ARGUMENT = 1
    BAD_DATA = 2
    OUT_OF_MEMORY = 3
    NO_DEVICE = 4
    DEVICE_ERROR = 5
    UNSUPPORTED = 6
    CHECK_FAILED = 7


class Error(Exception):
    """A refused or failed call. `status` tells which kind."""

    __module__ = "tombola"

    def __init__(self, message: str, status: int = Status.BAD_ARGUMENT) -> None:
        super().__init__(message)
        self.status = Status(status)
