# BIN=<folder> takes the programs from that folder instead of building them.

PREFIX ?= /usr/local
DEB_FOLDER := .build/deb
PROGRAMS := release
ifeq ($(origin BIN),command line)
PROGRAMS :=
else ifeq ($(shell command -v swift)$(words $(wildcard $(BIN)/rtproxyd $(BIN)/rtctl)),2)
# Both were built by `make`, and `sudo make install` has no Swift on its PATH.
PROGRAMS :=
endif

.PHONY: install deb wheel test-system

install: $(PROGRAMS) ## Install the programs, units and configuration; honours PREFIX and DESTDIR
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' packaging/install '$(BIN)'

deb: $(PROGRAMS) build-packages ## Build the Debian package into .build/deb
	packaging/build-deb '$(BIN)' $(DEB_FOLDER)

wheel: ## Build the Python client's wheel into .build/wheel
	@$(INSTALL_PACKAGES) packaging/debian-packages/python.txt
	packaging/build-wheel .build/wheel

test-system: deb test-packages venv ## Test the package under a real systemd, in a container; needs root
	lintian --fail-on error $(DEB_FOLDER)/rtproxy_*.deb
	$(if $(filter 0,$(shell id -u)),,sudo) $(PYTHON) -B -m pytest -p no:cacheprovider Tests/system
