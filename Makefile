# Every target first installs the project into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo serve test test-install lint install dev constraints

demo: install
	$(BIN)/sysid demo

serve: install
	$(BIN)/sysid serve

# Compiling once spares each test process and each service from doing it again.
test: dev
	$(BIN)/sysid compile
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A wheel, and this repository's last commit as a git URL, each run the demo from elsewhere.
test-install: | $(BIN)/pip
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir "$$away" .; \
	$(PYTHON) -m venv "$$away/venv"; cd "$$away"; \
	for source in sysid-*.whl 'git+file://$(CURDIR)'; do \
		venv/bin/pip install --quiet --constraint '$(CURDIR)/constraints.txt' "$$source"; \
		venv/bin/sysid demo; \
		venv/bin/pip uninstall --quiet --yes sysid; \
	done

install: .venv/installed
dev: .venv/installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("sysid needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

# Needs uv. Pins stay as they are unless ARGS=--upgrade.
constraints:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)
