"""Optional libraries, imported when they are first needed."""

from __future__ import annotations

import importlib
from typing import Any, Literal

Extra = Literal["files", "dask", "sklearn", "plot", "all"]


def require(module: str, extra: Extra) -> Any:
    """The module, or an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'Run pip install ".[{extra}]" in the fastbasis checkout.'
        ) from error
