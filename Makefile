# Sets up an environment in .venv. The targets themselves are in stages/targets.mk.
PYTHON ?= python3
VENV ?= .venv
ENVIRONMENT := $(VENV)/installed
EXTRAS :=
export CHIMESEP_PYTHON := $(VENV)/bin/python
TARGETS := $(filter-out help test bench $(VENV)/% $(VENV)-test/%,$(MAKECMDGOALS))

# Values reach chimesep through the environment, unexpanded, so that a $ in a path is kept.
OVERRIDES := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
$(foreach name,$(OVERRIDES),$(eval override $(name) := $$(value $(name)))$(eval export $(name)))
ASSIGNMENTS := $(foreach name,$(filter-out PYTHON VENV BENCH,$(OVERRIDES)),"$(name)=$$$(name)")

.PHONY: help test bench $(TARGETS)
.NOTPARALLEL:

help:
	@cat stages/help.txt

$(TARGETS): $(ENVIRONMENT)
	@"$$CHIMESEP_PYTHON" -P -m chimesep run $@ $(ASSIGNMENTS)

# The tests have their own environment: with pesq installed, every table would also compute PESQ.
test: $(VENV)-test/installed
	"$(VENV)-test/bin/python" -m ruff check .
	"$(VENV)-test/bin/python" -m ruff format --check .
	"$(VENV)-test/bin/python" -m mypy
	OMP_NUM_THREADS=1 "$(VENV)-test/bin/python" -m pytest --numprocesses 2 --dist loadfile

bench: $(VENV)/installed-bench
	@"$$CHIMESEP_PYTHON" -P -m chimesep run bench-data
	@"$$CHIMESEP_PYTHON" -m benchmarks "$${CACHE_DIR:-data/cache/demo}" $(BENCH)

$(VENV)-test/installed: EXTRAS := [test]
$(ENVIRONMENT) $(VENV)-test/installed: setup.cfg
	@"$(PYTHON)" -c 'import sys; sys.version_info >= (3, 15) or sys.exit("chimesep needs Python 3.15 or later: give PYTHON=...")'
	"$(PYTHON)" -m venv "$(@D)"
	"$(@D)/bin/python" -m pip install --quiet --prefer-binary --editable ".$(EXTRAS)"
	@touch "$@"

$(ENVIRONMENT)-%: $(ENVIRONMENT)
	"$$CHIMESEP_PYTHON" -m pip install --quiet --prefer-binary --editable ".[$*]"
	@touch "$@"
