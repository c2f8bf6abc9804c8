# trading-ig pins version 1.0 of Lightstreamer's SDK, and the other tests use 2.x, so it has a venv of its own.
RTPROXY_IG_PYTHON ?= $(CURDIR)/.venv-ig/bin/python
export RTPROXY_IG_PYTHON

.PHONY: venv-ig
test-blackbox: venv-ig
venv-ig: .venv-ig/installed

.venv-ig/installed: Tests/blackbox/moving_in/ig-requirements.txt | venv
	$(PYTHON) -m venv --clear .venv-ig
	.venv-ig/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
