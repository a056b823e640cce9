# Each fuzz_NAME.c is a libFuzzer target that starts from the files in seeds/NAME/.
#   make fuzz       a short run of each, with a fixed seed
#   make fuzz-long  FUZZ_SECONDS of each; what it learns is kept for the next run
# ONLY=NAME picks targets. An input that fails is left in $(BUILD)/fuzz/.

FUZZ_TARGETS := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_CHOSEN := $(or $(ONLY),$(FUZZ_TARGETS))
FUZZ_SECONDS ?= 600
# No target reaches tools/, and an instrumented build is slow.
fuzz_make = $(with_deps) $(parallel_make) BUILD=$(BUILD)/fuzz CUDA=0 CC=clang WERROR= \
  LIBRARY='$(filter-out tools/% %.cu,$(LIBRARY))' \
  CFLAGS='-g1 -w $(ASAN_CFLAGS) -fsanitize=fuzzer-no-link' $(FUZZ_CHOSEN:%=run-fuzzer-%)

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.c.o $(BUILD)/libpackmamba.a
	$(call say,link,$@)
	$(quiet)$(LINK) -fsanitize=fuzzer -o $@ $^ $(PM_LDLIBS) $(LDLIBS)

run-fuzzer-%: $(BUILD)/fuzz_% FORCE
	@mkdir -p $(BUILD)/learned/$*
	@$< $(FUZZ_LIMITS) -timeout=60 -artifact_prefix=$(BUILD)/$*- $(BUILD)/learned/$* \
	  $(wildcard tests/fuzz/seeds/$*) >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "fuzz $*: $$(grep '^Done' $<.log)"

fuzz-setup:
	@$(setup) build fuzz

fuzz: fuzz-setup
	@+$(fuzz_make) FUZZ_LIMITS='-seed=1 -runs=20000 -max_total_time=5'

fuzz-long: fuzz-setup
	@+$(fuzz_make) FUZZ_LIMITS=-max_total_time=$(FUZZ_SECONDS)

.PHONY: fuzz-setup fuzz fuzz-long
