# Each target installs the Debian and Python packages that it needs. `make help` lists the targets.

BIN := $(CURDIR)/.build/release
VENV ?= .venv
PYTHON := $(abspath $(VENV))/bin/python
SWIFT_RELEASE := swift build -c release --static-swift-stdlib
INSTALL_PACKAGES := packaging/install-packages
QUICK_TESTS := $(addprefix Tests/blackbox/,sharing lightstreamer ably databridges replay journal relay rtctl)

.PHONY: release help build-packages test-packages venv test lint test-swift test-quick test-blackbox clean
.NOTPARALLEL:

release: build-packages ## Build rtproxyd and rtctl into .build/release
	$(SWIFT_RELEASE) --product rtproxyd
	$(SWIFT_RELEASE) --product rtctl

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 18

test: lint test-swift test-quick ## Run the linters, the Swift tests and the main black-box tests, all on one debug build

lint: venv lint-js
	swift format lint --strict --parallel --recursive Package.swift $(wildcard Sources Tests Benchmarks examples)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy $(filter-out %/conftest.py,$(shell find $(wildcard Tests Benchmarks clients config docs examples) \
		-name '*.py' -not -name 'test_*' -not -path '*/.*' -not -path '*/build/*'))

test-swift: build-packages
	swift test -Xswiftc -warnings-as-errors

# `swift test` has built the programs.
test-quick: test-swift venv venv-databridges
	RTPROXY_BIN='$(CURDIR)/.build/debug' $(PYTHON) -m pytest --numprocesses 4 --dist worksteal $(QUICK_TESTS)

test-blackbox: release test-packages venv venv-databridges ## Run all black-box tests but the fleet's, on the release build
	RTPROXY_BIN='$(BIN)' $(PYTHON) -m pytest --numprocesses 3 --dist worksteal --ignore Tests/blackbox/fleet

build-packages:
	@$(INSTALL_PACKAGES) packaging/debian-packages/*.txt

test-packages:
	@$(INSTALL_PACKAGES) Tests/requirements/*.apt

venv: $(VENV)/installed

$(VENV)/installed: $(wildcard Tests/requirements/*.txt)
	@$(INSTALL_PACKAGES) Tests/requirements/base.apt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check $(addprefix -r ,$^)
	@touch $@

clean: ## Remove everything that was built
	rm -rf .build .venv*

include make/*.mk
