"""One module a command: parse, call the library, print."""

from . import bench, bound, capture, configs, convert, evaluate, info, snr, ttest

COMMANDS = [
    evaluate.evaluate,
    configs.configs,
    capture.capture,
    bench.bench,
    info.info,
    convert.convert,
    ttest.ttest,
    snr.snr,
    bound.bound,
]
