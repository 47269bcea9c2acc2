# Each target first installs the locked dependencies into .venv, if they are not there yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo photos test test-pretrained lint install lock

demo: install
	$(BIN)/tf-lifelong train --out runs/demo

photos: install
	$(BIN)/tf-lifelong train --task tf_flowers --split 5 --no-generator --out runs/photos

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-pretrained: install
	$(BIN)/pytest -m pretrained

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet $$(grep '^uv==' requirements.lock)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

lock:
	$(BIN)/uv pip compile --quiet --upgrade --universal --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock
