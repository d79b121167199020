# SPDX-License-Identifier: GPL-2.0 OR MIT

obj-m := cumoor.o
cumoor-y := $(addprefix kmod/, budget.o card.o client.o entry.o ioctl.o ledger.o main.o \
	numa.o pin.o record.o signals.o)
cumoor-y += $(addprefix kmod/sysfs/, budget.o client.o device.o dir.o stats.o top.o)

ccflags-y += -DCUMOOR_VERSION='$(shell sed -n s/^PACKAGE_VERSION=//p $(src)/kmod/dkms.conf)'

# Vendor kernels backport interfaces, so ask the headers and not the version.
ccflags-y += $(shell grep -qsw vm_flags_mod $(srctree)/include/linux/mm.h && echo -DHAVE_VM_FLAGS_MOD)
ccflags-y += $(shell grep -qs 'get_ownership..const' $(srctree)/include/linux/kobject.h && \
	echo -DHAVE_CONST_GET_OWNERSHIP)
