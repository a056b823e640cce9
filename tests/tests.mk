# Each tests/**/test_*.c is a test program, and each probe_*.c a program that Python tests call.
# Other C files there are support, linked in where used.
# A folder with a .mk file of its own builds its sources itself, and may add to TEST_PROGRAMS.

OWN_RULES := $(wildcard tests/*/*.mk tests/*/*/*.mk)
TEST_SOURCES := $(filter-out $(addsuffix %,$(dir $(OWN_RULES))) tests/kernels/emulator/%, \
  $(call sources,tests,*.c))
TESTS := $(filter $(TEST_SOURCES),$(call sources,tests,test_*.c))
PROBES := $(filter $(TEST_SOURCES),$(call sources,tests,probe_*.c))
TEST_SUPPORT := $(filter-out $(TESTS) $(PROBES),$(TEST_SOURCES))
TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(TESTS))
TEST_HELPERS := $(patsubst %.c,$(BUILD)/%,$(PROBES)) $(EXAMPLES)
TEST_HELPERS += $(filter $(BUILD)/tests/train/ranks/%,$(TEST_PROGRAMS)) # Python tests launch these

include $(OWN_RULES)

$(BUILD)/libtests.a: $(call objects,$(TEST_SUPPORT)) $(BUILD)/settings/TEST_SUPPORT

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.c.o $(BUILD)/libtests.a $(BUILD)/libpackmamba.a
	$(call say,link,$@)
	@mkdir -p $(@D)
	$(quiet)$(LINK) -o $@ $^ -lcmocka $(PM_LDLIBS) $(LDLIBS)

# Only the programs that will run are built.
holding = $(foreach path,$(2),$(if $(strip $(foreach word,$(1),$(findstring $(word),$(path)))),$(path)))
ALL_PROGRAMS := $(TEST_PROGRAMS:$(BUILD)/%=%)
CHOSEN_PROGRAMS := $(filter-out $(call holding,$(WITHOUT),$(ALL_PROGRAMS)), \
  $(call holding,$(or $(ONLY),tests/),$(ALL_PROGRAMS)))

test-programs: all $(CHOSEN_PROGRAMS:%=$(BUILD)/%) $(TEST_HELPERS)
	@printf '%s\n' $(CHOSEN_PROGRAMS) >$(BUILD)/tests/programs.txt

# The log names each case that compares with one of these.
ORACLES := transformers peft pytorch datasets tensorboard megatrons jinja harness
run_tests = $(with_deps) $(PYTHON) tests/run.py --jobs $(JOBS) $(WITHOUT:%=--without %) \
  $(if $(STRICT),--strict $(ORACLES:%=--name %))

test-setup:
	@$(setup) build test

oracles:
	@$(setup) build test oracles

test: test-setup
	@+$(parallel_make) test-programs
	@$(run_tests) --build $(BUILD) $(ONLY)

# The same tests on an instrumented build in $(BUILD)/NAME: $(call test_variant,NAME,CFLAGS,ARGUMENTS)
define test_variant
@+$(parallel_make) BUILD=$(BUILD)/$(1) CUDA=0 CFLAGS='-g1 $(2)' \
  WITHOUT='$(WITHOUT) tests/emulated/' test-programs
@$(run_tests) --build $(BUILD)/$(1) $(3) $(ONLY)
endef

# A sanitizer's report must not pass for the exit status 1 that a test expects.
ASAN_CFLAGS := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZER_TESTS := --without tests/faults/ --without tests/setup/
test-asan: export ASAN_OPTIONS := exitcode=99:allocator_may_return_null=1
test-asan: export UBSAN_OPTIONS := exitcode=99:print_stacktrace=1
test-asan: test-setup
	$(call test_variant,asan,$(ASAN_CFLAGS),$(SANITIZER_TESTS))

# The sanitizer cannot see OpenMP's barriers, so this checks our own threads only.
test-tsan: export TSAN_OPTIONS := exitcode=99:allocator_may_return_null=1
test-tsan: export OMP_THREAD_LIMIT := 1
test-tsan: export OMP_NUM_THREADS := 1
test-tsan: test-setup
	$(call test_variant,tsan,-O1 -fsanitize=thread,$(SANITIZER_TESTS))

coverage: test-setup
	@$(setup) coverage
	@mkdir -p $(BUILD)/coverage && find $(BUILD)/coverage -name '*.gcda' -delete
	$(call test_variant,coverage,-O1 --coverage)
	@$(with_deps) gcovr $(BUILD)/coverage/obj --exclude 'tests/' --exclude 'kernels/cuda/' \
	  --gcov-ignore-parse-errors all --merge-mode-functions merge-use-line-min -j $(JOBS) \
	  --txt $(BUILD)/coverage/lines.txt --print-summary --fail-under-line 90

.PHONY: oracles test-programs test-setup test test-asan test-tsan coverage
