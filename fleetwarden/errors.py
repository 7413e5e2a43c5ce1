"""Errors that a person can act on. The command line prints them as one message, with no traceback.

FleetwardenError
├── InputError      a file, setting, secret or argument is wrong: correct it
├── AccessDenied    a service refused our credentials: trying again cannot help
└── Unavailable     a service could not be reached or understood: a later try may work
"""


class FleetwardenError(Exception):
    """Its text names the cause and the fix, and never holds a secret."""


class InputError(FleetwardenError):
    pass


class AccessDenied(FleetwardenError):
    pass


class Unavailable(FleetwardenError):
    pass
