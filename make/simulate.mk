# make simulate [FROM=seed] [COUNT=n] [STORY=fleet]   make simulate SEED=n   make simulate-ci   make simulate-debug   make simulate-planted

SIMULATE := .build/release/simulate
FROM ?= $(shell shuf -i 1-4000000000 -n 1)

.PHONY: simulator simulate simulate-ci simulate-debug simulate-planted

simulator: build-packages
	$(SWIFT_RELEASE) --product simulate

simulate: simulator ## Simulate from a random seed until interrupted; SEED=n replays one
	$(SIMULATE) $(addprefix --,$(STORY)) $(if $(SEED),--seed $(SEED),--from $(FROM) $(if $(COUNT),--count $(COUNT)))

simulate-ci: simulator ## Simulate a fixed set of seeds
	$(SIMULATE) --from 1 --count 3500
	$(SIMULATE) --fleet --from 1 --count 500

# Only a debug build checks exclusive access to memory. `swift test` has built the program.
simulate-debug: test-swift ## Simulate a few other seeds in a debug build
	.build/debug/simulate --from 3501 --count 200
	.build/debug/simulate --fleet --from 501 --count 20

simulate-planted: venv ## Plant bugs in a scratch copy, one at a time, and see the simulation catch each
	$(PYTHON) Tests/planted/plant.py
