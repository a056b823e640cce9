# make          builds build/bin/pm-* and build/lib/libpackmamba.so, with CUDA if nvcc is found
#               (CUDA=0 leaves it out)
# make demo     runs the three stages on this repository's text, or on CORPUS= with TOKENIZER=
# make test     runs every test, or those whose path holds a word of ONLY=
# make lint     checks layout, static analysis and which folder includes which
# make install  copies to PREFIX=; make uninstall removes; make dist packs a tarball
# make wheel    packs the commands, the library and the Python package for pip
#
# demo, test and lint first install what is missing. docs/contributing.md has the other targets.

BUILD ?= build
DEPS ?= build/deps
JOBS ?= $(shell nproc)
PYTHON ?= python3
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc))
NVCC := $(NVCC)
CUDA ?= $(if $(NVCC),1,0)
# What is installed or packed may meet any card. Other builds save the time, and leave Blackwell to
# the driver's compiler.
NEWER_ARCHS = $(patsubst sm_%,%,$(filter sm_100 sm_120,$(if $(NVCC),$(shell $(NVCC) --list-gpu-code))))
export CUDA_ARCHS ?= $(if $(filter release install dist wheel,$(MAKECMDGOALS)),$(NEWER_ARCHS) )80 90
CFLAGS ?= -O2 -g
WERROR ?=
CCACHE ?= $(shell test -w "$$HOME" && command -v ccache)
CCACHE := $(CCACHE)

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

say = $(if $(findstring s,$(firstword -$(MAKEFLAGS)))$(V),,@echo '$(1) $(2)')
quiet = $(if $(V),,@)
sources = $(sort $(shell find $(1) -name '$(2)' 2>/dev/null))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))
command = $(BUILD)/bin/pm-$(notdir $(patsubst %/,%,$(dir $(1))))
with_deps = tools/setup/with-deps.sh $(DEPS)
setup = CC='$(CC)' PYTHON='$(PYTHON)' tools/setup/dependencies.sh $(DEPS)
parallel_make = $(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# ---- What there is to build

MAINS := $(call sources,ingest pack train tools,main.c)
LIBRARY := $(filter-out $(MAINS),$(call sources,common schema ingest pack kernels train library tools,*.c))
SQL := $(patsubst %,$(BUILD)/generated/%.inc,$(wildcard schema/*.sql))
COMMANDS := $(foreach main,$(MAINS),$(call command,$(main)))
SHARED_LIBRARY := $(BUILD)/lib/libpackmamba.so.1
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))

# ---- Flags

# Debian keeps several builds of OpenBLAS side by side. Only this one shares our OpenMP threads.
MULTIARCH := $(shell $(CC) -print-multiarch 2>/dev/null)
BLAS_LIB := $(wildcard /usr/lib/$(MULTIARCH)/openblas-openmp)
BLAS_INCLUDE := $(wildcard /usr/include/$(MULTIARCH)/openblas-openmp /usr/include/openblas)

PM_CPPFLAGS := -I. -I$(BUILD)/generated -D_GNU_SOURCE \
  $(addprefix -isystem ,$(DEPS)/include $(BLAS_INCLUDE))
# The commands and the shared library are linked from the same objects.
CODE_FLAGS := -fPIC -fvisibility=hidden
PM_CFLAGS := -std=c11 -Wall -Wextra $(WERROR) $(CODE_FLAGS) -pthread -fopenmp -fdebug-prefix-map="$$PWD"=.
PM_LDFLAGS := $(addprefix -L,$(DEPS)/lib $(BLAS_LIB)) -Wl,-rpath-link,$(DEPS)/lib -Wl,--as-needed
PM_LDLIBS := -lsqlite3 -larchive -lxxhash -lpcre2-8 -lutf8proc -ljson-c -lz -lzstd -llzma -llz4 \
  -lbz2 -lisal -lsnappy -lm -ldl
# conda-forge's libarchive brings GNU libiconv, whose header then hides the C library's.
PM_LDLIBS += $(if $(wildcard $(DEPS)/include/iconv.h),-liconv)

ifeq ($(CUDA),1)
# nvcc is asked, because the one on the PATH may be a script that calls the real one.
CUDA_ROOT := $(abspath $(shell $(NVCC) --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^.. TOP=//p'))
LIBRARY += $(call sources,kernels/cuda,*.cu)
# The last architecture is also kept as PTX, which the driver compiles for newer GPUs. 90a is 90
# with the instructions that no newer GPU has.
PM_NVCCFLAGS := -DPM_CUDA_ROOT='"$(CUDA_ROOT)"' -O3 -std=c++17 -lineinfo \
  $(addprefix -Xcompiler=,-Wall -Wextra $(WERROR) $(CODE_FLAGS)) \
  $(foreach arch,$(patsubst 90,90a,$(CUDA_ARCHS)),-gencode arch=compute_$(arch),code=sm_$(arch)) \
  $(foreach arch,$(lastword $(CUDA_ARCHS)),-gencode arch=compute_$(arch),code=compute_$(arch))
# Only commands that call the CUDA back end take anything from this archive. cuBLASLt, NCCL and
# MPI are loaded when first needed, so the same binary starts on a node that has none of them.
PM_LDLIBS += -L$(CUDA_ROOT)/lib64 -L$(CUDA_ROOT)/lib -lcudart_static -lstdc++ -lrt
CUDA_DEFINE := -DPM_HAVE_CUDA
endif

# Programs look first in lib/packmamba of their own tree, wherever it is moved. The older RPATH
# tag is used because it also covers the libraries that those libraries need.
run_path = -Wl,--disable-new-dtags \
  -Wl,-rpath,'$$ORIGIN/'"$$(realpath -ms --relative-to=$(@D) $(BUILD)/lib/packmamba)" \
  $(BLAS_LIB:%=-Wl,-rpath,%)

COMPILE = $(CCACHE) $(CC) $(PM_CPPFLAGS) $(CPPFLAGS) $(PM_CFLAGS) $(CFLAGS)
LINK = $(CC) $(PM_CFLAGS) $(CFLAGS) $(run_path) $(PM_LDFLAGS) $(LDFLAGS)

# $(BUILD)/settings/NAME changes only when the variable NAME does, and so rebuilds what used it.
C_SETTINGS := $(CC) $(PM_CPPFLAGS) $(CODE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)
CUDA_SETTINGS := $(NVCC) $(PM_NVCCFLAGS) $(NVCCFLAGS)
$(BUILD)/settings/%: FORCE
	@mkdir -p $(@D); value='$(subst ','\'',$($*))'; \
	  test -f $@ && test "$$value" = "$$(cat $@)" || printf '%s\n' "$$value" >$@

# ---- Rules

all: $(COMMANDS) $(SHARED_LIBRARY) $(EXAMPLES)

$(foreach main,$(MAINS),$(eval $(call command,$(main)): $(call objects,$(main))))
$(EXAMPLES): $(BUILD)/%: $(BUILD)/obj/%.c.o
$(COMMANDS) $(EXAMPLES): $(BUILD)/libpackmamba.a
	$(call say,link,$@)
	@mkdir -p $(@D)
	$(quiet)$(LINK) -o $@ $(filter %.o,$^) $< $(PM_LDLIBS) $(LDLIBS)

# It exports only what packmamba.h declares, so its CUDA runtime meets no other.
$(SHARED_LIBRARY): $(call objects,$(wildcard library/*.c)) $(BUILD)/libpackmamba.a
	$(call say,link,$@)
	$(quiet)$(LINK) -shared -Wl,-soname,$(@F),--exclude-libs,ALL -o $@ $^ $(PM_LDLIBS) $(LDLIBS)
	@ln -sf $(@F) $(basename $@)

$(BUILD)/libpackmamba.a: $(call objects,$(LIBRARY)) $(BUILD)/settings/LIBRARY
$(BUILD)/%.a:
	$(quiet)rm -f $@ && $(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/obj/%.c.o: %.c $(BUILD)/settings/C_SETTINGS | $(SQL) $(BUILD)/lib/checked
	$(call say,cc,$<)
	@mkdir -p $(@D)
	$(quiet)$(COMPILE) $(DEFINES) -MMD -MP -c -o $@ $<

CUDA_AWARE := $(call objects,$(shell grep -rl --include='*.c' PM_HAVE_CUDA kernels train tools tests))
$(CUDA_AWARE): DEFINES += $(CUDA_DEFINE)
$(CUDA_AWARE): $(BUILD)/settings/CUDA

$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/settings/CUDA_SETTINGS
	$(call say,nvcc,$<)
	@mkdir -p $(@D)
	$(quiet)$(CCACHE) $(NVCC) -I. $(PM_NVCCFLAGS) $(NVCCFLAGS) -MMD -MP -c -o $@ $<

# A .sql file as the bytes of a C string: static const char sql[] = { #include "schema/x.sql.inc" };
$(BUILD)/generated/%.sql.inc: %.sql
	@mkdir -p $(@D)
	$(quiet)od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@ && echo 0 >>$@

# Names every missing library at once, before the compiler trips over the first.
$(BUILD)/lib/checked:
	@CPPFLAGS='$(CPPFLAGS)' $(setup) --check build
	@mkdir -p $(@D) && ln -sfnr $(DEPS)/lib $(@D)/packmamba && touch $@

setup:
	@$(setup) build

demo: setup
	@+$(parallel_make) all
	@tools/setup/demo.sh $(BUILD)

clean:
	rm -rf $(BUILD)

include tests/tests.mk tools/setup/lint.mk tools/setup/package.mk

.PHONY: all setup demo clean FORCE
-include $(call sources,$(BUILD)/obj $(BUILD)/lint,*.d)
