# Needs only Python 3.11 or later. Each target makes the virtual environment that it uses.
PYTHON ?= python3
BIN := .venv/bin
DEV := .venv/installed
DEMO := .venv-demo/installed
PYTEST = $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal
PROTOC = PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I. \
	$(foreach kind,python grpc_python mypy mypy_grpc,--$(kind)_out=$(1)) protos/v1/*.proto

.PHONY: help demo test test-full lint format stubs bench fuzz kernels constraints

help:
	@awk -F ':.*[#][#] ' 'NF == 2 { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: $(DEMO) ## run a private query on three local helpers, beside its true answer
	@.venv-demo/bin/ipa-collector demo $(ARGS)

test: kernels ## run the tests; ARGS goes to pytest
	$(PYTEST) $(ARGS)

test-full: kernels ## run the tests with the long sweeps whole
	$(PYTEST) --full $(ARGS)

lint: $(DEV) ## check style, types, import rules and that the stubs are current
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	@rm -rf build/stubs && mkdir -p build/stubs
	@$(call PROTOC,build/stubs)
	@diff -rq -x '*.proto' -x '__*' build/stubs/protos/v1 protos/v1 \
		|| { echo 'The stubs are out of date; run `make stubs`.' >&2; exit 1; }

format: $(DEV) ## format the code and sort its imports
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

stubs: $(DEV) ## generate the stubs from the .proto files
	$(call PROTOC,.)

bench: $(DEV) ## run the benchmarks; try ARGS=--help
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: kernels ## fuzz each parser for 30 seconds; ARGS goes to libFuzzer
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'atheris>=3,<4'
	for target in token network_file peer_frames peer_messages; do \
		$(BIN)/python -m tests.fuzz $$target -max_total_time=30 $(ARGS) || exit; \
	done

constraints: ## pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet --editable '.[dev]'
	build/pins/bin/pip freeze --exclude-editable > build/constraints.txt
	mv build/constraints.txt constraints.txt

# Compile once here, not in every test process at the same time.
kernels: $(DEV)
	$(BIN)/python -c 'import helper.attribution.jobs'

$(DEV): EXTRAS = [dev]
$(DEV) $(DEMO): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("This needs Python 3.11 or later; name one with PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@
