.PHONY: screenshot
screenshot: release test-packages venv ## Make the pictures in docs/images again, from runs against the stand-in servers
	RTPROXY_BIN="$(BIN)" PYTHONPATH=Tests:Tests/blackbox $(PYTHON) docs/images/screenshot.py
	RTPROXY_BIN="$(BIN)" PYTHONPATH=Tests:Tests/blackbox $(PYTHON) docs/images/page_screenshot.py

.PHONY: lint-js
lint-js:
	@$(INSTALL_PACKAGES) Tests/requirements/typescript.apt
	tsc --project tsconfig.json

.PHONY: bench-client
bench: bench-client
bench-client: build-packages
	$(SWIFT_RELEASE) --product bench-client
