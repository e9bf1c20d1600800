"""Log a file that `mlflow.pyfunc` loads."""

from calwrap.integrations.mlflow import _load_pyfunc, log_model

__all__ = ["_load_pyfunc", "log_model"]
