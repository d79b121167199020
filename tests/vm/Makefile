# SPDX-License-Identifier: MIT
# The programs that the guest's tests run. They use the module directly, without the library.

OUT ?= ../../build-vm/programs

CFLAGS ?= -O1 -g
FLAGS := -std=gnu11 -D_GNU_SOURCE -I../../kmod -Wall -Wextra -Werror -pthread \
	$(shell pkg-config --cflags check)
HEADERS := $(wildcard suite/*.h ../../kmod/uapi/*.h)
SUITES := $(patsubst suite/%.c,$(OUT)/%.o,suite/main.c $(wildcard suite/test_*.c))

.PHONY: all tidy
.SECONDARY:

all: $(OUT)/suites $(OUT)/stress $(OUT)/holder

$(OUT)/%.o: suite/%.c $(HEADERS)
	@mkdir -p $(OUT)
	$(CC) $(FLAGS) $(CFLAGS) -c -o $@ $<

$(OUT)/suites: $(SUITES) $(OUT)/support.o $(OUT)/calls.o
	$(CC) -o $@ $^ $(shell pkg-config --libs check)

$(OUT)/stress $(OUT)/holder: %: %.o $(OUT)/calls.o
	$(CC) -pthread -o $@ $^

tidy:
	for file in suite/*.c; do clang-tidy --quiet $$file -- $(FLAGS) || exit; done
