# Every target but `image` and `generators` first installs the project into .venv, at the versions in constraints.txt.
PYTHON ?= python3
SEED ?= 0
ENVS ?= .peers
IMAGE ?= sysid
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo serve test test-install lint bench install dev constraints generators image test-image

demo: install
	$(BIN)/sysid demo

serve: install
	$(BIN)/sysid serve

# Compiling once spares each of the hundreds of processes that the tests start from doing it again.
# Many tests wait on their servers, so three at a time keep two cores busy.
test: dev
	$(BIN)/python -m compileall -q app client core tests worker
	$(BIN)/sysid compile
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS='--only mcmc' runs one race. The peers' pins conflict, so each group has an environment.
# AMICI needs a C++ compiler, and CmdStan conda or micromamba: without them those races are left out.
bench: dev $(patsubst %,$(ENVS)/v_%/installed,jax particles sysid dynesty impulseest)
	-$(MAKE) --no-print-directory $(ENVS)/v_amici/installed
	$(BIN)/sysid compile
	$(BIN)/python benchmarks/bench.py --seed $(SEED) --envs $(ENVS) $(ARGS)

$(ENVS)/v_%/installed: benchmarks/peers/%.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python '>=3.11,<3.13' $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirements $<
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(INSTALL) uv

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

# Docker builds it where an engine runs. Otherwise buildah does, which needs neither an engine nor,
# unless BASE names an image, a registry.
STAND_IN := sysid-stand-in
image: export BUILDAH_ISOLATION ?= chroot
image:
	@set -e; if docker info >/dev/null 2>&1; then \
		docker build $(if $(BASE),--build-arg BASE=$(BASE)) --tag $(IMAGE) .; \
	elif command -v buildah >/dev/null; then \
		$(if $(BASE),,buildah inspect --type image $(STAND_IN) >/dev/null 2>&1 || tests/image/stand-in $(STAND_IN);) \
		buildah build --build-arg BASE=$(or $(BASE),$(STAND_IN)) --tag $(IMAGE) .; \
	else \
		echo 'No Docker engine answers: start one, or install buildah and debootstrap.' >&2; exit 1; \
	fi

test-image: dev
	IMAGE=$(IMAGE) $(BIN)/pytest tests/image/checks.py $(ARGS)

# With these, `make test` also generates two clients. Their pins conflict with ours.
generators: .generators/python/installed .generators/node/installed

.generators/python/installed: tests/generated/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

.generators/node/installed: tests/generated/package.json tests/generated/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@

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

# Pins stay as they are unless ARGS=--upgrade.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)
