"""Estimates on the edge of the stable predictors, where no asymptotic interval holds."""

from core.schema.results import Message

# A pole is on the unit circle if its response falls by less than this share over the whole record.
_LEAST_DECAY = 0.1


def edge_radius(rows: int) -> float:
    """Return the size beyond which a pole counts as on the unit circle."""
    return 1 - _LEAST_DECAY / max(rows, 1)


def about_edge(radius: float, rows: int, code: str = "on_bound") -> list[Message]:
    """Warn if `radius`, the size of a noise model's largest estimated zero, is 1.

    On a short record the likelihood often peaks there though the true zero is well inside (Cryer
    and Ledolter, 1981), and its curvature there then claims far too much.
    """
    if radius <= edge_radius(rows):
        return []
    message = (
        "A zero of the noise model lies on the unit circle, where a short record often puts it by "
        "chance, and the intervals are then too narrow. Use fewer noise terms, or `mcmc`."
    )
    return [Message(code=code, message=message)]
