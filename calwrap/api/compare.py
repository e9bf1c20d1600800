"""`calwrap compare`: may a new file take the place of an old one?"""

from dataclasses import replace

from calwrap.api.calls import taking
from calwrap.evaluation.differences import check_classes, compared
from calwrap.evaluation.harness import run_evaluation
from calwrap.evaluation.options import CompareOptions
from calwrap.graph.model_file import read_manifest
from calwrap.schema.monitor_results import CompareResult


@taking(CompareOptions)
def compare(options: CompareOptions) -> CompareResult:
    """Score two files on the same rows, and test whether the new one is worse.

    Returns:
        What `calwrap compare --json` prints. `worse` is the verdict.

    Example:
        >>> calwrap.compare("live.onnx", "new.onnx", data="test.csv")["worse"]
        False
    """
    before = read_manifest(options.old)
    check_classes(before.classes, read_manifest(options.new).classes)
    if options.data is None:
        options = replace(options, data=before.data.name)
    return compared(run_evaluation(options.old, options), run_evaluation(options.new, options), options.margin)
