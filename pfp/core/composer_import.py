"""Importing Composer without giving it the process's signal handlers, and without what goes unused."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from pfp.core.deferred import defer_package
from pfp.core.processes import freezing_imports

# What Composer and pfp take from these packages on every start, by the module that it is in.
_METRICS = {
    "Metric": "metric",
    "MetricCollection": "collections",
    "MaxMetric": "aggregation",
    "MeanMetric": "aggregation",
}
_METRIC_FUNCTIONS = {"mean_absolute_error": "regression", "mean_squared_error": "regression"}
_ALGORITHMS = {
    "CutMix": "cutmix",
    "EMA": "ema",
    "GradientClipping": "gradient_clipping",
    "LabelSmoothing": "label_smoothing",
    "LayerFreezing": "layer_freezing",
    "LowPrecisionLayerNorm": "low_precision_layernorm",
    "MixUp": "mixup",
    "SelectiveBackprop": "selective_backprop",
}


def import_composer() -> None:
    """Composer takes over SIGINT and SIGTERM on import, which would disable a robot program's Ctrl-C handler.

    Only the main thread may set handlers, and Composer merely logs that it could not. Putting the old ones back would
    not do: Python cannot restore a handler that C code, such as ROS, installed.

    A third of the import is transformers, scipy.signal and MosaicML's client, for text and audio metrics, BERT and
    MosaicML's platform. Those are put off until something asks for them.
    """
    if "composer" in sys.modules:
        return
    with freezing_imports():
        import_module("torch")  # By the caller's thread, not by the one below.
        defer_package("torchmetrics", _METRICS, _logger=logging.getLogger("torchmetrics"))
        defer_package("torchmetrics.functional", _METRIC_FUNCTIONS)
        import_module("torchmetrics.utilities")  # It and `Metric` import each other, and it must come first.
        defer_package("mcli", {})
        engine_log = logging.getLogger("composer.core.engine")
        engine_log.addFilter(lambda record: "signal handler" not in record.getMessage())
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(import_module, "composer").result()
        defer_package("composer.algorithms", _ALGORITHMS)
