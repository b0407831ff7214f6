"""One module a command: parse, call the library, print."""

from . import (
    bench,
    bound,
    build,
    capture,
    configs,
    convert,
    evaluate,
    info,
    plot,
    snr,
    ttest,
    verify,
)

COMMANDS = [
    evaluate.evaluate,
    configs.configs,
    capture.capture,
    bench.bench,
    info.info,
    plot.plot,
    convert.convert,
    ttest.ttest,
    snr.snr,
    bound.bound,
    verify.verify,
    build.build,
]
