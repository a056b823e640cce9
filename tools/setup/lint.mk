# Static checks. A stamp under $(BUILD)/lint marks each file that passed, so reruns are quick.

FOLDERS := common schema ingest pack kernels train library python tools tests examples
C_FILES := $(call sources,$(FOLDERS),*.c)
CUDA_FILES := $(call sources,$(FOLDERS),*.cu) $(call sources,$(FOLDERS),*.cc)
FORMATTED := $(C_FILES) $(CUDA_FILES) $(foreach kind,h cuh,$(call sources,$(FOLDERS),*.$(kind)))
SCRIPTS := .ci/run $(call sources,$(FOLDERS),*.sh)
TYPED := $(call sources,$(filter-out tests,$(FOLDERS)) docs,*.py)
PYTHON_FILES := $(or $(call sources,$(or $(ONLY),$(FOLDERS) docs),*.py),tests/run.py)
stamps = $(patsubst %,$(BUILD)/lint/%.$(1),$(filter $(addsuffix %,$(or $(ONLY),$(FOLDERS))),$(2)))

$(BUILD)/lint/%.format: % .clang-format
	@mkdir -p $(@D)
	$(quiet)clang-format --dry-run --Werror $< && touch $@

$(BUILD)/lint/%.tidy: % .clang-tidy | $(SQL)
	@mkdir -p $(@D)
	@$(CC) $(PM_CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
	$(quiet)clang-tidy --quiet $< -- $(PM_CPPFLAGS) -std=c11 -Wall -Wextra -fopenmp \
	  -fno-caret-diagnostics && touch $@

# clang-tidy 14 cannot read CUDA 13's headers, so it reads our CUDA as the emulator builds it.
# The two checks that are left out object to UNROLLED and to calling the table's argument `base`.
$(BUILD)/lint/%.tidy-cuda: % .clang-tidy $(call sources,kernels/cuda,*.cuh)
	@mkdir -p $(@D)
	$(quiet)clang-tidy --quiet $< \
	  --checks=-bugprone-macro-parentheses,-readability-inconsistent-declaration-parameter-name -- \
	  -x c++ -std=c++17 -I$(EMULATOR)/include -I. -fno-caret-diagnostics && touch $@

lint-c: $(call stamps,format,$(FORMATTED)) $(call stamps,tidy,$(C_FILES)) \
  $(call stamps,tidy-cuda,$(EMULATED_SOURCES))
	@tools/setup/check-includes.sh

lint-scripts:
	$(quiet)shellcheck $(SCRIPTS)

lint-python:
	$(quiet)ruff check --quiet $(PYTHON_FILES) && ruff format --quiet --diff $(PYTHON_FILES)
	$(quiet)$(if $(TYPED),mypy --no-error-summary $(TYPED))

lint:
	@$(setup) build lint
	@+$(with_deps) $(parallel_make) -k lint-c lint-scripts lint-python
	@echo "lint: clean"

format:
	@$(setup) lint
	$(quiet)echo $(filter $(addsuffix %,$(or $(ONLY),$(FOLDERS))),$(FORMATTED)) | \
	  $(with_deps) xargs -r clang-format -i
	$(quiet)$(with_deps) ruff check --quiet --select I --fix $(PYTHON_FILES)
	$(quiet)$(with_deps) ruff format --quiet $(PYTHON_FILES)

.PHONY: lint lint-c lint-scripts lint-python format
