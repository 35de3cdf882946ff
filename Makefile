# A version such as 3.15, or an interpreter's path.
PYTHON ?= $(shell cat .python-version)
# For `make setup`, such as test,parity.
EXTRAS ?= core
UV ?= $(or $(shell command -v uv),$(CURDIR)/.uv/bin/uv)
BIN := .venv/bin
VENV_STAMP := .venv/python-$(subst /,-,$(PYTHON))
SAMPLES := examples/data
DEMO := out/demo

# uv compiles no bytecode, so without a bytecode cache every process would compile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint uv FORCE

setup: .venv/installed-$(EXTRAS)

demo: .venv/installed-core
	$(BIN)/saecon mine $(SAMPLES)/reviews.csv --by stars --out $(DEMO)
	@tail -c +4 $(DEMO)/competitors.csv  # Skips the BOM.

test: .venv/installed-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-%: pyproject.toml $(VENV_STAMP) | uv
	"$(UV)" pip install --quiet --python $(BIN)/python --editable '.[$(filter-out core,$*)]'
	@touch $@

# Replaces a .venv of another version, or one whose interpreter is gone. uv finds or downloads
# PYTHON; failing that, any supported version serves, though Ray has builds for 3.14 only.
$(VENV_STAMP): $(if $(realpath $(BIN)/python),,FORCE) | uv
	@$(BIN)/python --version 2>/dev/null | grep -qF 'Python $(PYTHON).' || { \
		rm -rf .venv && "$(UV)" venv --quiet --seed --python '$(PYTHON)' .venv || { \
			echo 'Python $(PYTHON) is not available; trying any Python >= 3.14' >&2; \
			cd / && "$(UV)" venv --quiet --seed --python '>=3.14' "$(CURDIR)/.venv"; }; }
	@touch $@

# Any Python 3 can install uv. It runs from /, because in the checkout pyenv's python3 obeys
# .python-version and fails if that version is missing.
uv:
	@command -v "$(UV)" >/dev/null || { \
		echo 'Installing uv into .uv' && cd / && \
		if python3 -m venv --clear "$(CURDIR)/.uv" >/dev/null; \
		then "$(CURDIR)/.uv/bin/pip" install --quiet uv; \
		else python3 -m pip install --quiet --upgrade --target "$(CURDIR)/.uv" uv; fi; }
