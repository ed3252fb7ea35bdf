"""Makes Snakemake stop at a `UserError` and print its message alone."""

import logging
import sys
from functools import cache, wraps
from typing import Any

from snakemake.logging import logger
from snakemake.rules import Rule

from primafacie.errors import UserError


def _find_user_error(error: BaseException | None) -> UserError | None:
    while error is not None and not isinstance(error, UserError):
        error = error.__context__
    return error


def _replace_traceback(record: logging.LogRecord) -> bool:
    # Snakemake logs an exception, with its name in this attribute, while it is handling it.
    if hasattr(record, "exception") and (error := _find_user_error(sys.exception())):
        record.msg, record.args = f"Error: {error}", ()
    return True


@cache
def install_user_error_handling() -> None:
    """Handle a `UserError` from parsing, an input function or a handler. `--verbose` keeps the traceback."""
    logger.addFilter(_replace_traceback)
    apply_input_function = Rule.apply_input_function

    # Snakemake wraps the error in a WorkflowError, which it discards if an output of an earlier run exists.
    @wraps(apply_input_function)
    def apply_and_unwrap(*args: Any, **kwargs: Any) -> Any:
        try:
            return apply_input_function(*args, **kwargs)
        except Exception as error:
            if user_error := _find_user_error(error):
                raise user_error from None
            raise

    Rule.apply_input_function = apply_and_unwrap
