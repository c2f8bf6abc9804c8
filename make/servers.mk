# Debian's packages are unpacked instead of installed, which would start servers on every address of the machine.
.PHONY: servers
test-blackbox: servers
servers: .build/prometheus/unpacked .build/nginx/unpacked

.build/%/unpacked:
	rm -rf $(@D) && mkdir -p $(@D)
	$(if $(filter 0,$(shell id -u)),,sudo) apt-get update -qq
	cd $(@D) && apt-get download -qq $* && dpkg-deb --extract $*_*.deb .
	@touch $@
