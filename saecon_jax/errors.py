"""The exception for errors that the caller can correct."""

from enum import StrEnum


class ErrorCode(StrEnum):
    """The category of an `InputError`. Codes are stable across releases; messages are not."""

    FILE_NOT_FOUND = "file_not_found"
    UNSUPPORTED_FORMAT = "unsupported_format"
    MALFORMED_FILE = "malformed_file"
    AMBIGUOUS_INPUT = "ambiguous_input"
    MISSING_COLUMN = "missing_column"
    INVALID_VALUE = "invalid_value"
    INVALID_CONFIG = "invalid_config"
    INSUFFICIENT_DATA = "insufficient_data"
    LIMIT_EXCEEDED = "limit_exceeded"
    INVALID_OUTPUT = "invalid_output"
    OUTPUT_EXISTS = "output_exists"
    RUN_MISMATCH = "run_mismatch"
    UNSUPPORTED_TASK = "unsupported_task"
    INVALID_MODEL = "invalid_model"
    DOWNLOAD_FAILED = "download_failed"
    STORAGE_FAILED = "storage_failed"
    CLUSTER_FAILED = "cluster_failed"
    TRAINING_DIVERGED = "training_diverged"


class InputError(ValueError):
    """An invalid file, argument, setting or model directory.

    Args:
        message: One line that states the error and how to correct it. Parameters and settings
            are written in backticks, such as `resume`; the commands print them as flags.
        code: The error's category.
        parameter: The parameter, setting or column at fault, if there is one.
        location: The file, and the line or row, at fault, if there is one.
    """

    def __init__(
        self, message: str, code: ErrorCode, parameter: str | None = None, location: object = None
    ) -> None:
        self.message, self.code, self.parameter = message, code, parameter
        self.location = None if location is None else str(location)
        super().__init__(message, code, parameter, self.location)

    def __str__(self) -> str:
        return self.message if self.location is None else f"{self.location}: {self.message}"
