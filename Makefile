PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint notebooks installs bench

demo: .venv/installed
	$(BIN)/python -m saltus demo --plot demo.png

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Executes each notebook in a scratch folder. `make notebooks STORE=--store` also keeps the new outputs.
notebooks: .venv/installed
	$(BIN)/python .ci/notebooks.py $(STORE) $(wildcard notebooks/*.ipynb)

# Installs the last commit in three ways, and runs the main job on each.
installs: .venv/installed
	.ci/installs

# saltus beside its peers, which get an environment of their own. It takes about 20 minutes.
bench: .venv/installed .peers/installed
	$(BIN)/python benchmarks/side_by_side.py .peers/bin/python $(WORK)

.peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet --requirement $<
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
