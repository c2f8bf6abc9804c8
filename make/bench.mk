# make bench [BENCH='--row 100 --program rtproxyd redis']; BENCH=--help lists the options.

PEERS := .build/bench/peers

.PHONY: bench
bench: release venv $(PEERS)/redis-server ## Measure rtproxyd beside Redis, NATS, mosquitto and a bare copy loop
	RTPROXY_BIN='$(BIN)' PYTHONPATH=Benchmarks:Tests:Tests/blackbox $(PYTHON) -m bench $(BENCH)

$(PEERS)/redis-server:
	Benchmarks/fetch-peers $(PEERS)
