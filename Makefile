# A thin front for Meson. Settings: PREFIX, DESTDIR, CUDA_HOME, BUILD, MESON_FLAGS, PACKAGES.

BUILD ?= build
PACKAGES ?= build-packages
PREFIX ?= /usr/local

# The one that tools/quickstart sets up, if it has.
PYTHON ?= $(abspath $(wildcard $(BUILD)/venv/bin/python))

OPTIONS := --prefix='$(abspath $(PREFIX))' -Dtoolkit='$(CUDA_HOME)' $(MESON_FLAGS)

.PHONY: all configure install uninstall check lint packages check-packages clean

all: configure
	@meson compile -C $(BUILD)

# Meson runs again only when the settings have changed.
configure:
	@if [ ! -f $(BUILD)/build.ninja ]; then meson setup $(BUILD) $(OPTIONS); \
	elif [ "$$(cat $(BUILD)/options 2>/dev/null)" != "$(OPTIONS)" ]; then \
		meson setup --reconfigure $(BUILD) $(OPTIONS); fi
	@echo "$(OPTIONS)" > $(BUILD)/options

install: all
	@meson install -C $(BUILD) --no-rebuild

uninstall:
	@ninja -C $(BUILD) uninstall

check: all
	@PYTHON='$(PYTHON)' tests/run $(BUILD)

lint: all
	@PYTHON='$(PYTHON)' tools/lint $(BUILD)

packages:
	@tools/packaging/build '$(PACKAGES)' $(FORMATS)

check-packages:
	@tools/packaging/check '$(PACKAGES)'

include kmod/module.mk

clean:
	rm -rf $(BUILD)
