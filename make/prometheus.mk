# Debian's package is unpacked instead of installed, which would start a server on every address of the machine.
PROMETHEUS := .build/prometheus

.PHONY: prometheus
test-blackbox: prometheus
prometheus: $(PROMETHEUS)/unpacked

$(PROMETHEUS)/unpacked:
	rm -rf $(PROMETHEUS) && mkdir -p $(PROMETHEUS)
	$(if $(filter 0,$(shell id -u)),,sudo) apt-get update -qq
	cd $(PROMETHEUS) && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .
	@touch $@
