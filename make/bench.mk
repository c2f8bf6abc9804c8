# make bench [BENCH='--row 100 --program rtproxyd redis']; BENCH=--help lists the options.

PEERS := .build/bench/peers

.PHONY: bench
bench: release venv $(PEERS)/fetched ## Measure rtproxyd beside Redis, Valkey, NATS, mosquitto and a bare copy loop
	RTPROXY_BIN='$(BIN)' PYTHONPATH=Benchmarks:Tests:Tests/blackbox $(PYTHON) -m bench $(BENCH)

$(PEERS)/fetched: Benchmarks/fetch-peers
	Benchmarks/fetch-peers $(PEERS)
	touch $@
