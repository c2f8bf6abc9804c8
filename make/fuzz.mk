FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= requests http tlcp ably socketio relay state upgrade textdiff jsonpatch vcdiff
FUZZ_FOLDER := .build/fuzz

.PHONY: fuzz fuzz-build

# A second --sanitize would silently replace the first, so AddressSanitizer goes to the compiler directly.
fuzz-build: build-packages
	RTPROXY_FUZZ=1 swift build -c release --scratch-path $(FUZZ_FOLDER) --product fuzz --sanitize=fuzzer \
		-Xswiftc -sanitize=fuzzer,address -Xswiftc -parse-as-library -Xswiftc -enable-testing -Xcxx -fsanitize=address

# Leaks are the soak's business: a daemon is never freed in real life, and is here after every input.
fuzz: fuzz-build ## Fuzz each parser for FUZZ_SECONDS; a finding lands in Tests/Fuzz/Inputs, where the tests replay it
	set -e; for target in $(FUZZ_TARGETS); do \
		corpus=$(FUZZ_FOLDER)/corpus/$$target; inputs=Tests/Fuzz/Inputs/$$target; mkdir -p $$corpus $$inputs; \
		RTPROXY_FUZZ=$$target RTPROXY_FUZZ_CORPUS=$$corpus ASAN_OPTIONS=detect_leaks=0 $(FUZZ_FOLDER)/release/fuzz \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=64 -rss_limit_mb=6000 -verbosity=0 \
			-print_final_stats=1 -artifact_prefix=$$inputs/ $$corpus $$inputs; \
	done
