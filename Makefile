# Each target makes its own environment in .venv, so Python and make are all it takes.
PYTHON ?= python3
BIN := .venv/bin
# One BLAS thread a worker: its idle threads spin, and take the other worker's core.
# And glibc keeps the memory of freed arrays, where it would fetch each page of the next anew.
TUNING := OPENBLAS_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TOP_PAD_=67108864
PYTEST := $(TUNING) $(BIN)/pytest --numprocesses auto --maxprocesses 4
# The install compiles nothing. If no run may either, each command takes three times as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint benchmarks reference pictures docs chipwhisperer

demo: .venv/installed-firmware
	$(BIN)/leakgauge evaluate neon-demo
	$(BIN)/leakgauge emulate neon-aes-4 --count 20000 --fail-on-leak

test: .venv/installed-test
	$(PYTEST) --dist loadfile

test-slow: .venv/with-peers
	$(PYTEST) -m slow --dist worksteal

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/installed-test
	$(BIN)/python benchmarks/run.py

reference: .venv/installed-test
	$(BIN)/python docs/tools/generate_reference.py

pictures: .venv/with-peers
	NEW_PICTURES=1 $(PYTEST) -m "" tests/manual/test_examples.py

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs/tools . site
	cp site/README.html site/index.html

chipwhisperer: .venv/with-chipwhisperer

# The library pins NumPy 1.26, and its scopes work with NumPy 2. So name what they import instead.
.venv/with-chipwhisperer: .venv/installed-test
	$(BIN)/python -m pip install --quiet configobj ECpy libusb1 tqdm 'setuptools>=77,<81'
	$(BIN)/python -m pip install --quiet --no-deps 'chipwhisperer>=6,<7'
	touch $@

# The manual runs these beside leakgauge. lascar asks for Keras and a GUI, which its attacks do not use.
.venv/with-peers: .venv/with-chipwhisperer
	$(BIN)/python -m pip install --quiet progressbar2 scared scikit-learn
	$(BIN)/python -m pip install --quiet --no-deps 'lascar==1.1'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "leakgauge needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
