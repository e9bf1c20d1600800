"""Answer the rows of a Spark DataFrame."""

from calwrap.integrations.spark import predict

__all__ = ["predict"]
