"""Runs a command: logging, signals, one-line errors, and `-` for standard input and output."""

import codecs
import logging
import os
import shutil
import signal
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from saecon_jax.cli.arguments import Parser
from saecon_jax.errors import ErrorCode, InputError

_INPUT_ARGUMENTS = ("file", "train", "dev", "nodes", "edges", "features")
_OUTPUT_ARGUMENTS = ("out", "weights", "evidence")


class _StandardErrorHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar replaces it."""

    def __init__(self, parser: Parser) -> None:
        super().__init__()
        self._parser = parser

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + self._parser.format_flags(record.getMessage()), file=sys.stderr)


def run_command(command: Callable[[], object], parser: Parser | None = None) -> int:
    """Runs `command` and returns its exit status. An error that the user can correct is one line.

    Args:
        command: The function to run.
        parser: The command's parser. Its flags replace the backticked parameters in messages.
            With the default `uses_jax=False`, JAX is neither imported nor configured.
    """
    parser = parser or Parser()
    logger, handler = logging.getLogger("saecon_jax"), _StandardErrorHandler(parser)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    # SIGTERM raises KeyboardInterrupt, so that temporary files are deleted as after Ctrl-C.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from saecon_jax.runtime.process import prepare_process

        if parser.get_default("uses_jax") is not False:
            prepare_process()
        command()
    except InputError as error:
        prefix = "" if error.location is None else f"{error.location}: "
        return _print_error(prefix + parser.format_flags(error.message))
    except BrokenPipeError:  # As after `| head`. The flush at exit would raise it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except MemoryError:
        return _print_error("out of memory; give fewer rows at a time, or use a larger machine")
    except OSError as error:
        return _print_error(f"{error}; check the path, its permissions and the free space")
    except KeyboardInterrupt:
        return _print_error("interrupted", status=130)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def run_table_command(
    command: Callable[[Namespace], None], parser: Parser, arguments: Namespace
) -> int:
    """Calls `run_command` for a command whose tables may be `-`."""
    return run_command(partial(_redirect_standard_streams, command, arguments), parser)


def _print_error(message: str, status: int = 1) -> int:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return status


def _redirect_standard_streams(command: Callable[[Namespace], None], arguments: Namespace) -> None:
    """Replaces each `-` with a temporary file, so that a failed command prints no partial table."""
    values = vars(arguments)
    inputs = [name for name in _INPUT_ARGUMENTS if values.get(name) == "-"]
    outputs = [name for name in _OUTPUT_ARGUMENTS if values.get(name) == "-"]
    if len(inputs) > 1 or len(outputs) > 1:
        message = "only one input and one output can be -; give files for the others"
        raise InputError(message, ErrorCode.INVALID_VALUE)
    if outputs and not arguments.writes_tables:
        message = "`out` is a directory, so it cannot be standard output; give its path"
        raise InputError(message, ErrorCode.INVALID_OUTPUT, "out")
    if not inputs and not outputs:
        command(arguments)
        return
    with tempfile.TemporaryDirectory(prefix="saecon-") as directory:
        input_path = Path(directory, f"standard-input.{arguments.format}")
        output_path = Path(directory, f"standard-output.{arguments.format}")
        if inputs:
            with input_path.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        values |= dict.fromkeys(inputs, str(input_path)) | dict.fromkeys(outputs, str(output_path))
        try:
            command(arguments)
        except InputError as error:
            error.message = error.message.replace(str(input_path), "standard input")
            if error.location is not None:
                error.location = error.location.replace(str(input_path), "standard input")
            raise
        if outputs:
            _copy_to_standard_output(output_path)


def _copy_to_standard_output(path: Path) -> None:
    from saecon_jax.io.overwrite import remove_marker

    remove_marker(path)
    with path.open("rb") as file:
        # Other programs in a pipeline would read a BOM as part of the first column's name.
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        shutil.copyfileobj(file, sys.stdout.buffer)
    sys.stdout.buffer.flush()
