# make simulate [FROM=seed] [COUNT=n]   make simulate SEED=n   make simulate-ci   make simulate-planted

SIMULATE := .build/release/simulate
FROM ?= $(shell shuf -i 1-4000000000 -n 1)

.PHONY: simulator simulate simulate-ci simulate-planted

simulator: build-packages
	$(SWIFT_RELEASE) --product simulate

simulate: simulator ## Simulate from a random seed until interrupted; SEED=n replays one
	$(SIMULATE) $(if $(SEED),--seed $(SEED),--from $(FROM) $(if $(COUNT),--count $(COUNT)))

simulate-ci: simulator ## Simulate a fixed set of seeds
	$(SIMULATE) --from 1 --count 3500

simulate-planted: venv ## Plant bugs in a scratch copy, one at a time, and see the simulation catch each
	$(PYTHON) Tests/planted/plant.py
