# Links the operator and engine tests a second time, against the CUDA kernels compiled for the CPU.

EMULATOR := tests/kernels/emulator
EMULATED_SOURCES := $(wildcard $(EMULATOR)/*.cc) \
  $(filter-out $(addprefix kernels/cuda/products/,cublas.cu matmul.cu group.cu), \
    $(call sources,kernels/cuda,*.cu))
EMULATED_OBJECTS := $(patsubst %,$(BUILD)/obj/emulated/%.o,$(EMULATED_SOURCES) kernels/device.c)
EMULATED_TESTS := $(filter tests/kernels/% tests/library/% tests/reference/%,$(TESTS)) $(EMULATOR)/test_opening.c
TEST_PROGRAMS += $(patsubst tests/%.c,$(BUILD)/tests/emulated/%,$(EMULATED_TESTS))

# A GPU faults on a misaligned access, so the emulator traps it.
EMULATOR_FLAGS := -std=c++17 -O2 -g1 -Wall -Wextra $(WERROR) -Wno-unknown-pragmas \
  -Wno-missing-field-initializers -fno-strict-aliasing -fsanitize=alignment \
  -fsanitize-undefined-trap-on-error -I$(EMULATOR)/include -I.

$(BUILD)/obj/emulated/kernels/device.c.o: kernels/device.c
	@mkdir -p $(@D)
	$(quiet)$(COMPILE) -DPM_HAVE_CUDA -MMD -MP -c -o $@ $<

$(BUILD)/obj/emulated/%.o: %
	$(call say,c++,$<)
	@mkdir -p $(@D)
	$(quiet)$(CCACHE) $(CXX) $(EMULATOR_FLAGS) -MMD -MP -x c++ -c -o $@ $<

$(BUILD)/tests/emulated/%: $(BUILD)/obj/tests/%.c.o $(EMULATED_OBJECTS) $(BUILD)/libtests.a \
  $(BUILD)/libpackmamba.a
	$(call say,link,$@)
	@mkdir -p $(@D)
	$(quiet)$(LINK) -o $@ $^ -lcmocka $(PM_LDLIBS) -lstdc++ $(LDLIBS)
