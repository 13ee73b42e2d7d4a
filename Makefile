PYTHON ?= python3
BIN := .venv/bin
STAGES := core data factors models backtest allocation reports pipeline

# make would otherwise read a $ in a path, and the shell the rest.
export RESGAT_MAKE_DATA := $(value DATA)
export RESGAT_MAKE_CONFIG := $(value CONFIG)
export RESGAT_MAKE_OUT := $(or $(value OUT),runs/nightly)
export RESGAT_MAKE_HOLDINGS := $(value HOLDINGS)
export RESGAT_MAKE_DATE := $(value DATE)
export RESGAT_MAKE_FILLS := $(value FILLS)
export RESGAT_MAKE_ACCOUNT := $(value ACCOUNT)
unexport DATA CONFIG OUT HOLDINGS DATE FILLS ACCOUNT

.PHONY: backtest nightly quick test setup dev lint bench docs translations wheel platforms pins

backtest: setup
	@$(BIN)/resgat backtest $${RESGAT_MAKE_CONFIG:+"$$RESGAT_MAKE_CONFIG"} $${RESGAT_MAKE_DATA:+--data "$$RESGAT_MAKE_DATA"}

nightly: setup
	@$(BIN)/resgat nightly $${RESGAT_MAKE_CONFIG:+"$$RESGAT_MAKE_CONFIG"} $${RESGAT_MAKE_DATA:+--data "$$RESGAT_MAKE_DATA"} \
		--out "$$RESGAT_MAKE_OUT" $${RESGAT_MAKE_HOLDINGS:+--holdings "$$RESGAT_MAKE_HOLDINGS"} \
		$${RESGAT_MAKE_FILLS:+--fills "$$RESGAT_MAKE_FILLS"} $${RESGAT_MAKE_ACCOUNT:+--account "$$RESGAT_MAKE_ACCOUNT"} \
		$${RESGAT_MAKE_DATE:+--date "$$RESGAT_MAKE_DATE"}

quick: dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow"

test: dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

setup: .venv/.installed
dev: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "resgat needs Python 3.11 or later: set PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[baostock,tushare,yfinance,ray,vectorbt,ppo,dev]'
	touch $@

# mypy and import-linter do not follow the package mapping, so they read a tree of links.
lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/types/resgat
	@ln -sf ../../../namespace/__init__.py $(addprefix ../../../,$(STAGES)) build/types/resgat/
	$(BIN)/mypy
	PYTHONPATH=build/types $(BIN)/lint-imports

bench: dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $${RESGAT_MAKE_DATA:+--data "$$RESGAT_MAKE_DATA"}

docs: dev
	$(BIN)/python -m resgat.pipeline.reference docs/config.md
	$(BIN)/python -m resgat.pipeline.api_reference docs/api.md

# Bring the Chinese catalogues up to date with the code. New entries are left empty, to be filled in.
SOURCES_data := core/data_notes.py
SOURCES_nightly := core/nightly_notes.py reports/nightly
SOURCES_research := reports/research
SOURCES_backtest := reports/*.py reports/backtest reports/intraday reports/render
translations: $(addprefix translations-,data nightly research backtest)
translations-%: dev
	@mkdir -p build
	$(BIN)/pybabel -q extract --no-location --sort-output -k tr -k message -o build/$*.pot $(SOURCES_$*)
	$(BIN)/pybabel -q update --no-fuzzy-matching --ignore-obsolete --ignore-pot-creation-date --no-wrap -l zh \
		-i build/$*.pot -o reports/render/zh/$*.po

# Build the wheel, and use it from a new environment outside the checkout.
wheel: setup
	.ci/wheel

platforms: dev
	.ci/platforms

# Pin what is installed. A local label such as +cpu is left out, so that any build of that version will do.
# macOS takes xgboost at the version of xgboost-cpu.
pins:
	$(BIN)/pip list --format freeze --exclude resgat --exclude pip --exclude setuptools | \
		sed -E 's/\+.*//; s/^xgboost-cpu(.*)/xgboost\1\n&/' > constraints.txt
