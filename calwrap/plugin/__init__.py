"""What a plugin implements. See docs/plugins.md for a worked example."""

from calwrap.plugin.contract import BatchTransform, Context, Loss, LossFunction, TransformFunction, hookimpl

__all__ = ["BatchTransform", "Context", "Loss", "LossFunction", "TransformFunction", "hookimpl"]
