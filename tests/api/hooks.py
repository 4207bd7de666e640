"""Steers schemathesis towards what exists, since random names reach nothing but 404."""

import zlib

import schemathesis

EXISTING = {"topic": "orders", "group": "billing", "partition": 0, "node": 1}


def is_redirected(value: object) -> bool:
    """Three values in four are, always the same ones."""
    return zlib.crc32(ascii(value).encode()) % 4 != 0


@schemathesis.hook
def before_call(context: object, case: schemathesis.Case, kwargs: dict) -> None:
    if case.method.upper() == "DELETE":
        # It learns names from answers, and later requests need these.
        for name, value in case.path_parameters.items():
            if value == EXISTING.get(name):
                case.path_parameters[name] = "another"
    else:
        for part in (case.path_parameters, case.body):
            for name, existing in EXISTING.items():
                value = part.get(name) if isinstance(part, dict) else None
                if type(value) is type(existing) and is_redirected(value):
                    part[name] = existing
    # A long poll would only use up the time.
    try:
        if 0 < float(case.query["wait_seconds"]) <= 300:
            case.query["wait_seconds"] = 0.01
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
