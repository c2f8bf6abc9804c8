# make chaos-fleet [CHAOS='--seed 7 --faults 50']; CHAOS=--help lists the options.

WITH_FLEET_TOOLS := RTPROXY_BIN='$(BIN)' PYTHONPATH=Tests:Tests/blackbox $(PYTHON)

.PHONY: fleet-tools test-fleet chaos-fleet demo-fleet

fleet-tools: release venv .build/etcd-server/unpacked

# These tests mostly wait for leases to end, so many run at once.
test-fleet: fleet-tools test-packages venv-databridges ## Test a fleet with a real etcd, and make a short fault run
	$(WITH_FLEET_TOOLS) -m pytest --numprocesses 6 --dist worksteal Tests/blackbox/fleet

chaos-fleet: fleet-tools test-packages ## Put fleets through 200 partitions, kills and freezes, in network namespaces
	$(WITH_FLEET_TOOLS) -m chaos $(CHAOS)

demo-fleet: fleet-tools ## Run three etcd nodes and three daemons on loopback, and kill the leader
	@$(WITH_FLEET_TOOLS) -m demo.fleet
