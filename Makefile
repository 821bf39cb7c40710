# Every target sets up .venv first. It needs any Python 3 with venv; uv finds or fetches 3.12+.
BIN := .venv/bin
UV := .uv/bin/uv
# pyenv's shims hide the versions that are not selected.
export PATH := $(PATH)$(shell for d in "$$(pyenv root 2>/dev/null)"/versions/3.1[2-9]*/bin; do printf ':%s' "$$d"; done)

.PHONY: setup demo test test-oldest lint docs picture reports packaging lock

setup: .venv/installed

demo: setup
	$(BIN)/bayesreg demo

test: setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --max-worker-restart 0

# The validation tests on the oldest PyMC and PyTensor allowed, with Bambi and pymc-extras installed.
test-oldest: $(UV)
	bash .ci/oldest $(abspath $(UV))

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It starts afresh, because the examples' output depends on the package as well as on the pages.
docs: setup
	rm -rf docs/_build docs/api
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build/html
	@echo "Open docs/_build/html/index.html"

picture: setup
	$(BIN)/python docs/_site/picture.py

reports: setup
	$(BIN)/python reports/build.py

packaging: $(UV)
	bash .ci/packaging $(abspath $(UV))

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.12 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.lock

$(UV):
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/installed: pyproject.toml requirements.lock | $(UV)
	test -x $(BIN)/python || $(UV) venv --python '>=3.12' .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.lock -e .
	touch $@
