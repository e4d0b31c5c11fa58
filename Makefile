BUILD ?= build
CFLAGS ?= -O3 -g
PACKAGES := jansson libpcre2-8 libxxhash stb zlib libzstd libcurl libcrypto

C_FLAGS = -std=c11 -D_GNU_SOURCE -I. -Wall -Wextra -fopenmp -fno-math-errno -fno-trapping-math -ffp-contract=fast \
    $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES))) $(CFLAGS)
LIBRARIES = -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -ldnnl -lunistring -lm

SOURCES := $(wildcard base/*.c model/*.c model/cpu/*.c data/*.c checkpoints/*.c sample/*.c train/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/objects/%.o)
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard cli/*.c))
TESTS := $(patsubst tests/%.c,$(BUILD)/tests/%,$(wildcard tests/test_*.c))
TEST_SUPPORT := $(patsubst %.c,$(BUILD)/objects/%.o,$(filter-out tests/test_%,$(wildcard tests/*.c)))

all: $(BUILD)/ingot

$(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/libingot.a: $(OBJECTS)
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/libsupport.a: $(TEST_SUPPORT)
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/ingot: $(CLI_OBJECTS) $(BUILD)/libingot.a
	$(CC) $(C_FLAGS) $^ $(LDFLAGS) $(LIBRARIES) -o $@

$(BUILD)/tests/%: $(BUILD)/objects/tests/%.o $(BUILD)/libsupport.a $(BUILD)/libingot.a
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $^ $(LDFLAGS) $(LIBRARIES) -lcmocka -o $@

.SECONDARY:
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
