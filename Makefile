PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test lint bench docs deb rpm clean

run: $(VENV)/has-nodeagent
	@$(BIN)/nodeagent run $(ARGS)

# Two workers: one for each version of HTCondor.
test: $(VENV)/has-test
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: $(VENV)/has-test
	@$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/has-nodeagent
	$(BIN)/python packaging/reference.py

deb rpm: $(VENV)/has-package
	$(BIN)/python packaging/build.py $@

clean:
	rm -rf .venv* build dist *.egg-info

$(VENV)/has-nodeagent: pyproject.toml
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet 'pip>=23'
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-nodeagent
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
