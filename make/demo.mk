.PHONY: demo
demo: release venv ## Run the daemon, its status page, three stand-in servers and some apps on loopback
	@RTPROXY_BIN="$(BIN)" PYTHONPATH=Tests:Tests/blackbox $(PYTHON) -m demo
