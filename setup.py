"""Maps each folder at the root into the `leakgauge` namespace. The rest is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

FOLDERS = [
    "acquisition",
    "analysis",
    "ciphers",
    "cli",
    "configs",
    "emulation",
    "errors",
    "evaluation",
    "firmware",
    "masking",
    "runtime",
    "traces",
]

found = find_namespace_packages(
    include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)], exclude=["*.__pycache__"]
)

setup(
    packages=[f"leakgauge.{package}" for package in found],
    package_dir={f"leakgauge.{folder}": folder for folder in FOLDERS},
    package_data={
        "": [
            *("*.pyi", "*.toml", "*.html", "*.css", "*.js", "*.service"),
            *("*.c", "*.h", "*.S", "*.ld", "*.mk", "*.txt", "*.v"),
        ]
    },
)
