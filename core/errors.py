"""The two ways in which a job goes wrong through no fault of the program."""


class JobError(Exception):
    """An error for the user: the field of the job that it concerns, its cause and a remedy."""

    def __init__(self, field: str, cause: str, remedy: str) -> None:
        super().__init__(field, cause, remedy)
        self.field, self.cause, self.remedy = field, cause, remedy

    def __str__(self) -> str:
        return f"{self.field}: {self.cause} {self.remedy}"


class SpecError(JobError):
    """The job cannot be run as written; found before any computing."""


class EstimationError(JobError):
    """The job ran, but has no answer that could be trusted."""
