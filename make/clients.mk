.PHONY: screenshot
screenshot: release venv ## Make docs/images/live.png again, from a run against the stand-in servers
	RTPROXY_BIN="$(BIN)" PYTHONPATH=Tests:Tests/blackbox $(PYTHON) docs/images/screenshot.py

.PHONY: bench-client
bench: bench-client
bench-client: build-packages
	$(SWIFT_RELEASE) --product bench-client
