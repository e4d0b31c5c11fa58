# make            builds build/ingot, with the CUDA back end where nvcc and cuDNN are found (CUDA=0 leaves it out)
# make run        trains a small model in about a minute; run again, it resumes
# make test       runs every test; those that need a GPU are reported as skipped without one
# make gpu-check  the GPU tests, an exact resume and the benchmark beside PyTorch
# make lint, make install PREFIX=..., make dist, make clean

BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O3 -g
MAKEFLAGS += --no-builtin-rules -j$(shell nproc)
Q := $(if $(V),,@)

PACKAGES := jansson libpcre2-8 libxxhash stb zlib libzstd libcurl libcrypto
INCLUDES = -I. $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
# Not fast-math, which would delete the checks for NaN. These only let loops vectorise.
MATH := -fno-math-errno -fno-trapping-math -ffp-contract=fast
C_FLAGS = -std=c11 -D_GNU_SOURCE $(INCLUDES) -Wall -Wextra $(WERROR) -fopenmp $(MATH) $(CFLAGS)
# The CUDA back end is loaded from beside the program, and calls back into it.
LIBRARIES = -rdynamic -Wl,--as-needed,--enable-new-dtags,-rpath,'$$ORIGIN:$$ORIGIN/..:$$ORIGIN/../lib/ingot' $(LDFLAGS) \
    $(shell pkg-config --libs $(PACKAGES)) -ldnnl -lunistring -lm

objects = $(patsubst %,$(BUILD)/objects/%.o,$(wildcard $(1)))
TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/test_*.c))
ARCHIVES := $(BUILD)/libsupport.a $(BUILD)/libingot.a

.PHONY: all run test test-programs gpu-check lint install dist clean packages
.SECONDARY:
all: $(BUILD)/ingot

include tools/cuda.mk

packages:
	$(Q)tools/install-packages build

$(BUILD)/objects/%.c.o: %.c | packages
	$(Q)mkdir -p $(@D) && echo "compile $<"
	$(Q)$(CC) $(C_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/libingot.a: $(call objects,base/*.c model/*.c model/cpu/*.c data/*.c checkpoints/*.c sample/*.c train/*.c)
$(BUILD)/libsupport.a: $(call objects,$(filter-out tests/test_%,$(wildcard tests/*.c)))
$(ARCHIVES):
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/ingot: $(call objects,cli/*.c) $(BUILD)/libingot.a
	$(Q)$(CC) $(C_FLAGS) $^ $(LIBRARIES) -o $@

$(BUILD)/tests/%: $(BUILD)/objects/tests/%.c.o $(ARCHIVES)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(C_FLAGS) $^ $(LIBRARIES) -lcmocka -o $@

run: all
	$(Q)tools/first-run $(BUILD)/ingot

test-programs: all $(TESTS)

test: test-programs
	$(Q)tests/run $(BUILD) $(TESTS) $(CUDA_TESTS)

gpu-check: test-programs
	$(Q)tests/gpu-check $(BUILD)

lint: packages
	$(Q)tools/lint $(BUILD) '$(INCLUDES) $(CUDA_INCLUDES)'

install: all
	$(Q)tools/install $(BUILD) '$(DESTDIR)$(PREFIX)'

dist: all
	$(Q)tools/dist $(BUILD)

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
