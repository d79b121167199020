# The kernel module and its tests. Settings: KDIR, VM_BUILD, DESTDIR.

KDIR ?= /lib/modules/$(shell uname -r)/build
VM_BUILD ?= build-vm
MODULE_BUILD ?= $(VM_BUILD)/module

MODULE_SOURCES := Kbuild kmod/dkms.conf $(wildcard kmod/*.c kmod/*.h kmod/*/*.[ch])
MODULE_VERSION = $(shell sed -n 's/^PACKAGE_VERSION="\(.*\)"/\1/p' kmod/dkms.conf)
DKMS_SOURCE = $(DESTDIR)/usr/src/cumoor-$(MODULE_VERSION)

.PHONY: module install-dkms check-vm check-deep

# Kbuild writes beside its sources, so it gets a copy of them.
module:
	@test -f '$(KDIR)/Makefile' || \
		{ echo "No kernel headers in $(KDIR): install them, or set KDIR." >&2; exit 1; }
	@mkdir -p '$(MODULE_BUILD)'
	@cp -p --parents $(MODULE_SOURCES) '$(MODULE_BUILD)'
	@$(MAKE) -C '$(KDIR)' M='$(abspath $(MODULE_BUILD))' modules

# The sources for DKMS, the udev rule, and loading at boot.
install-dkms:
	for file in $(MODULE_SOURCES); do install -Dm 644 $$file '$(DKMS_SOURCE)'/$$file || exit; done
	install -m 644 kmod/dkms.conf '$(DKMS_SOURCE)'
	install -Dm 644 -t '$(DESTDIR)/usr/lib/udev/rules.d' udev/60-cumoor.rules
	install -Dm 644 -t '$(DESTDIR)/usr/lib/modules-load.d' udev/cumoor.conf

check-vm:
	@tests/vm/run '$(VM_BUILD)'

check-deep:
	@tests/vm/run --deep '$(VM_BUILD)'
