PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint drill bench constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml infra/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/nmtsweep demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Kills a sweep at 30 moments, where `make test` tries a few.
drill: install
	NMTSWEEP_DRILL=all $(BIN)/pytest --numprocesses 2 tests/system/test_drill.py

# make bench NAME=training ARGS="--data DIR"
bench: install $(if $(filter training,$(NAME)),.venv-peers/.installed)
	$(BIN)/python -m benchmarks.$(NAME) $(ARGS)

# Sockeye pins an old torch and numpy, and runs on new ones. eole's command needs aiohttp and does not say so.
.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet $$(grep '^torch==' infra/constraints.txt) eole==0.6.4 aiohttp
	.venv-peers/bin/python -m pip install --quiet --no-deps sockeye==3.1.34
	touch $@

# Pins what .venv holds. Run it after changing a dependency.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > infra/constraints.txt
