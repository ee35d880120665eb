"""What to report in place of an exception of the `kubernetes` package that nobody has caught."""

import sys
from typing import Any

from kubeshard.errors import KubeshardError


def as_reported(error: BaseException) -> BaseException:
    """Returns any other exception as it is."""
    ours = _behind_api_exception(error) or _without_secret_values(error)
    return ours.with_traceback(error.__traceback__) if ours else error


def _behind_api_exception(error: Any) -> KubeshardError | None:
    """Our own error says whether it was a conflict, an overload or an outage."""
    if not _is_instance(error, "kubernetes.client", "ApiException"):
        return None
    # `kubernetes.stream` gives the status 0 to whatever it has caught.
    ours = error.__context__ if error.status == 0 else getattr(error.headers, "error", None)
    return ours if isinstance(ours, KubeshardError) else None


def _without_secret_values(error: Any) -> TypeError | None:
    """A model or a method that is given a wrong type quotes it. The title is the name of either."""
    if not (
        _is_instance(error, "pydantic_core", "ValidationError") and "secret" in error.title.lower()
    ):
        return None
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return TypeError(f"{error.title}: {'; '.join(problems)}")


def _is_instance(error: object, module: str, name: str) -> bool:
    """Importing the module is costly, and whoever has raised its exception has done so already."""
    return isinstance(error, getattr(sys.modules.get(module), name, ()))
