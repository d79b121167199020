// SPDX-License-Identifier: MIT
/* The handshake, the checks on arguments, the mappings, and the NUMA facts. */
#include <sys/ioctl.h>

#include "support.h"

#define assert_refused(cmd, type, ...) \
	ck_assert_int_eq(call(client.fd, cmd, &(struct type){ __VA_ARGS__ }), -EINVAL)

/* A call's number holds its struct's size, so these also fix the sizes. */
_Static_assert(CUMOOR_IOC_INFO == 0x8008c700, "ABI");
_Static_assert(CUMOOR_IOC_ATTACH == 0xc010c701, "ABI");
_Static_assert(CUMOOR_IOC_PIN == 0xc068c702, "ABI");
_Static_assert(CUMOOR_IOC_UNPIN == 0x4008c703, "ABI");
_Static_assert(CUMOOR_IOC_CHARGE == 0x4010c704, "ABI");
_Static_assert(CUMOOR_IOC_UNCHARGE == 0x4010c705, "ABI");
_Static_assert(CUMOOR_IOC_LIMIT == 0x8018c706, "ABI");
_Static_assert(CUMOOR_IOC_SHOW_DEVICE == 0x4008c707, "ABI");
_Static_assert(CUMOOR_IOC_PCI_NODE == 0xc010c708, "ABI");
_Static_assert(CUMOOR_IOC_NODE == 0xc010c709, "ABI");
_Static_assert(CUMOOR_IOC_BUDGET_SET == 0x4010c70a, "ABI");
_Static_assert(CUMOOR_IOC_BUDGET_REMOVE == 0x4010c70b, "ABI");
_Static_assert(CUMOOR_IOC_BUDGET_NEXT == 0xd020c70c, "ABI");
_Static_assert(CUMOOR_IOC_CARD_JOIN == 0xc050c70d, "ABI");
_Static_assert(CUMOOR_IOC_CARD_LIMIT == 0xc068c70e, "ABI");
_Static_assert(CUMOOR_IOC_CARD_FULL == 0x4008c70f, "ABI");
_Static_assert(CUMOOR_IOC_SIGNALS == 0x8008c710, "ABI");
_Static_assert(CUMOOR_IOC_CARD_BUDGET_SET == 0x4058c711, "ABI");
_Static_assert(CUMOOR_IOC_CARD_BUDGET_REMOVE == 0x4058c712, "ABI");
_Static_assert(CUMOOR_IOC_RECORD == 0xc060c713, "ABI");
_Static_assert(CUMOOR_IOC_CARD_CHARGE == 0x4010c714, "ABI");
_Static_assert(CUMOOR_IOC_CARD_UNCHARGE == 0x4010c715, "ABI");
_Static_assert(sizeof(struct cumoor_stats_place) == 152, "ABI");
_Static_assert(sizeof(struct cumoor_stats_device) == 2048, "ABI");
_Static_assert(offsetof(struct cumoor_stats_area, devices) == 256, "ABI");

static int mmap_error(int fd, size_t size, int prot, int flags, off_t offset)
{
	return mmap(NULL, size, prot, flags, fd, offset) == MAP_FAILED ? errno : 0;
}

START_TEST(info_gives_the_version_and_the_nodes)
{
	struct cumoor_ioc_info info;

	ck_assert_int_eq(call(device_open(), CUMOOR_IOC_INFO, &info), 0);
	ck_assert_uint_eq(info.version, CUMOOR_ABI_VERSION);
	ck_assert_uint_eq(info.node_count, 2);
	ck_assert_uint_eq(sysfs_number("abi_version"), CUMOOR_ABI_VERSION);
}
END_TEST

START_TEST(attach_needs_the_version_and_works_once)
{
	struct cumoor_ioc_attach newer = { .version = CUMOOR_ABI_VERSION + 1 };
	int fd = device_open();

	ck_assert_int_eq(call(fd, CUMOOR_IOC_ATTACH, &newer), -EPROTONOSUPPORT);
	ck_assert_uint_eq(sysfs_number("client_count"), 1);
	ck_assert_int_gt(attach(fd), client.id);
	ck_assert_int_eq(attach(fd), -EISCONN);
	ck_assert_uint_eq(sysfs_number("client_count"), 2);
}
END_TEST

START_TEST(client_calls_need_a_client)
{
	int fd = device_open();

	ck_assert_int_eq(pin(fd, memory(PAGE), PAGE), -ENOTCONN);
	ck_assert_int_eq(unpin(fd, 0), -ENOTCONN);
	ck_assert_int_eq(charge(fd, PAGE), -ENOTCONN);
	ck_assert_int_eq(uncharge(fd, PAGE), -ENOTCONN);
	ck_assert_int_eq(show_device(fd, 0), -ENOTCONN);
	ck_assert_int_eq(card_charge(fd, 1, 1), -ENOTCONN);
	ck_assert_int_eq(card_uncharge(fd, 1, 1), -ENOTCONN);
	ck_assert_int_eq(card_full(fd, 1, 0), -ENOTCONN);
	ck_assert_int_eq(take_signals(fd), -ENOTCONN);
	ck_assert_int_eq(mmap_error(fd, PAGE, PROT_READ, MAP_SHARED, CUMOOR_MMAP_STATS), ENOTCONN);
}
END_TEST

START_TEST(unknown_calls_are_refused)
{
	char arg[256] = { 0 };

	ck_assert_int_eq(call(client.fd, _IO(CUMOOR_IOC_TYPE, 0x7f), arg), -ENOTTY);
	ck_assert_int_eq(call(client.fd, _IOWR(CUMOOR_IOC_TYPE, 0x02, arg), arg), -ENOTTY);
}
END_TEST

START_TEST(unknown_flags_are_refused)
{
	uintptr_t page = (uintptr_t)memory(PAGE);

	assert_refused(CUMOOR_IOC_ATTACH, cumoor_ioc_attach, CUMOOR_ABI_VERSION, .flags = 1);
	assert_refused(CUMOOR_IOC_PIN, cumoor_ioc_pin, page, PAGE, .flags = 2);
	assert_refused(CUMOOR_IOC_UNPIN, cumoor_ioc_unpin, .flags = 1);
	assert_refused(CUMOOR_IOC_CHARGE, cumoor_ioc_charge, PAGE, .flags = 1);
	assert_refused(CUMOOR_IOC_UNCHARGE, cumoor_ioc_charge, PAGE, .flags = 1);
	assert_refused(CUMOOR_IOC_SHOW_DEVICE, cumoor_ioc_show_device, .flags = 1);
	assert_refused(CUMOOR_IOC_PCI_NODE, cumoor_ioc_pci_node, .flags = 1);
	assert_refused(CUMOOR_IOC_NODE, cumoor_ioc_node, .flags = 1);
}
END_TEST

START_TEST(padding_and_bad_values_are_refused)
{
	struct cumoor_ioc_pin endless = { .address = (uintptr_t)memory(PAGE), .size = PAGE };

	assert_refused(CUMOOR_IOC_PIN, cumoor_ioc_pin, endless.address, PAGE, .pad = 1);
	assert_refused(CUMOOR_IOC_PIN, cumoor_ioc_pin, endless.address, .size = 0);
	assert_refused(CUMOOR_IOC_CHARGE, cumoor_ioc_charge, PAGE, .pad = 1);
	assert_refused(CUMOOR_IOC_CHARGE, cumoor_ioc_charge, .bytes = 0);
	assert_refused(CUMOOR_IOC_CHARGE, cumoor_ioc_charge, .bytes = PAGE + 1);
	assert_refused(CUMOOR_IOC_SHOW_DEVICE, cumoor_ioc_show_device,
		       .index = CUMOOR_STATS_DEVICES);
	assert_refused(CUMOOR_IOC_PCI_NODE, cumoor_ioc_pci_node, .pad = 1);
	assert_refused(CUMOOR_IOC_PCI_NODE, cumoor_ioc_pci_node, .device = 32);
	assert_refused(CUMOOR_IOC_PCI_NODE, cumoor_ioc_pci_node, .function = 8);

	memset(endless.label, 'x', sizeof(endless.label));
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PIN, &endless), -EINVAL);
}
END_TEST

START_TEST(budget_calls_check_flags_and_padding)
{
	int cgroup = cgroup_make("job");

	assert_refused(CUMOOR_IOC_BUDGET_SET, cumoor_ioc_budget, cgroup, .flags = 1);
	assert_refused(CUMOOR_IOC_BUDGET_REMOVE, cumoor_ioc_budget, cgroup, .limit_bytes = 1);
	assert_refused(CUMOOR_IOC_BUDGET_NEXT, cumoor_ioc_budget_next, .flags = 1);
	assert_refused(CUMOOR_IOC_BUDGET_NEXT, cumoor_ioc_budget_next, .pad = 1);
}
END_TEST

START_TEST(card_calls_check_flags_and_padding)
{
	int cgroup = cgroup_make("job"), card = card_join(client.fd, "a", MIB);

	assert_refused(CUMOOR_IOC_CARD_JOIN, cumoor_ioc_card_join, "a", MIB, .flags = 1);
	assert_refused(CUMOOR_IOC_CARD_JOIN, cumoor_ioc_card_join, "a",
		       .size_bytes = CUMOOR_MAX_CARD_BYTES + 1);
	assert_refused(CUMOOR_IOC_CARD_CHARGE, cumoor_ioc_card_charge, card, 1, .bytes = 1);
	assert_refused(CUMOOR_IOC_CARD_CHARGE, cumoor_ioc_card_charge, card, .bytes = 0);
	assert_refused(CUMOOR_IOC_CARD_UNCHARGE, cumoor_ioc_card_charge, card, 1, .bytes = 1);
	assert_refused(CUMOOR_IOC_CARD_LIMIT, cumoor_ioc_card_limit, .flags = 1);
	assert_refused(CUMOOR_IOC_CARD_LIMIT, cumoor_ioc_card_limit, .pad = 1);
	assert_refused(CUMOOR_IOC_CARD_FULL, cumoor_ioc_card_full, card, .flags = 2);
	assert_refused(CUMOOR_IOC_CARD_BUDGET_SET, cumoor_ioc_card_budget, cgroup, 2, .card = "a");
	assert_refused(CUMOOR_IOC_CARD_BUDGET_SET, cumoor_ioc_card_budget, cgroup, .pad = 1, "a");
	assert_refused(CUMOOR_IOC_CARD_BUDGET_REMOVE, cumoor_ioc_card_budget, cgroup,
		       CUMOOR_BUDGET_KEEP_LOWER, .card = "a");
	assert_refused(CUMOOR_IOC_RECORD, cumoor_ioc_record, cgroup, .flags = 1);
}
END_TEST

static const unsigned long every_call[] = {
	CUMOOR_IOC_INFO,
	CUMOOR_IOC_ATTACH,
	CUMOOR_IOC_PIN,
	CUMOOR_IOC_UNPIN,
	CUMOOR_IOC_CHARGE,
	CUMOOR_IOC_UNCHARGE,
	CUMOOR_IOC_LIMIT,
	CUMOOR_IOC_SHOW_DEVICE,
	CUMOOR_IOC_PCI_NODE,
	CUMOOR_IOC_NODE,
	CUMOOR_IOC_BUDGET_SET,
	CUMOOR_IOC_BUDGET_REMOVE,
	CUMOOR_IOC_BUDGET_NEXT,
	CUMOOR_IOC_CARD_JOIN,
	CUMOOR_IOC_CARD_LIMIT,
	CUMOOR_IOC_CARD_FULL,
	CUMOOR_IOC_SIGNALS,
	CUMOOR_IOC_CARD_BUDGET_SET,
	CUMOOR_IOC_CARD_BUDGET_REMOVE,
	CUMOOR_IOC_RECORD,
	CUMOOR_IOC_CARD_CHARGE,
	CUMOOR_IOC_CARD_UNCHARGE,
};

static bool is_documented(int err)
{
	static const int errors[] = { 0,       EBADF,		EDQUOT, EFAULT, EINVAL,
				      EISCONN, ENODEV,		ENOENT, ENOMEM, EOVERFLOW,
				      EPERM,   EPROTONOSUPPORT, ERANGE, ENOSPC };

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (err == -errors[i])
			return true;
	return false;
}

/* Most words are zero, or hardly any call would get past its flags. */
START_TEST(every_call_survives_odd_arguments)
{
	uint64_t cgroup = cgroup_make("job"), pages = (uintptr_t)memory(MIB);
	const uint64_t odd[] = { 1,	    1,	   cgroup, cgroup,
				 pages,	    PAGE,  '*',	   CUMOOR_MAX_CARD_BYTES,
				 -PAGE,	    -1ULL, -1U,	   1ULL << 32,
				 1ULL << 63 };
	uint64_t words[sizeof(struct cumoor_ioc_budget_next) / sizeof(uint64_t)] = { 0 };
	unsigned int seed = strtoul(getenv("VM_SEED") ?: "1", NULL, 10);

	cgroup_enter("job");
	for (size_t i = 0; i < 200 * ARRAY_SIZE(every_call); i++) {
		unsigned long cmd = every_call[i % ARRAY_SIZE(every_call)];
		int err;

		for (size_t j = 0; j < sizeof(struct cumoor_ioc_pin) / sizeof(uint64_t); j++)
			words[j] = rand_r(&seed) % 2 ? 0 : odd[rand_r(&seed) % ARRAY_SIZE(odd)];
		err = call(client.fd, cmd, words);
		if (!is_documented(err))
			ck_abort_msg("call %#lx gave %d", cmd, err);
	}
	for (size_t i = 0; i < ARRAY_SIZE(every_call); i++)
		ck_assert_int_eq(call(client.fd, every_call[i], NULL), -EFAULT);
	client_close(&client);
	assert_nothing_pinned();
}
END_TEST

START_TEST(a_result_that_cannot_be_written_changes_nothing)
{
	struct {
		struct cumoor_ioc_attach attach;
		struct cumoor_ioc_pin pin;
	} *args = (void *)memory(PAGE);
	struct cumoor_ioc_pin bad_array = { (uintptr_t)memory(PAGE), PAGE, .node_count = 2 };

	args->attach.version = CUMOOR_ABI_VERSION;
	args->pin.address = bad_array.address;
	args->pin.size = PAGE;
	ck_assert_int_eq(mprotect(args, PAGE, PROT_READ), 0);

	ck_assert_int_eq(call(device_open(), CUMOOR_IOC_ATTACH, &args->attach), -EFAULT);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PIN, &args->pin), -EFAULT);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PIN, &bad_array), -EFAULT);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PIN, NULL), -EFAULT);
	ck_assert_uint_eq(sysfs_number("client_count"), 1);
	ck_assert_uint_eq(client.states[0], CUMOOR_STATE_FREE);
	assert_nothing_pinned();
}
END_TEST

START_TEST(the_states_are_read_only)
{
	const int rw = PROT_READ | PROT_WRITE;

	ck_assert_int_eq(mmap_error(client.fd, PAGE, rw, MAP_SHARED, CUMOOR_MMAP_STATES), EPERM);
	ck_assert_int_eq(mprotect((void *)client.states, PAGE, rw), -1);
	ck_assert_int_eq(errno, EACCES);
}
END_TEST

START_TEST(only_the_areas_can_be_mapped)
{
	int fd = client.fd;

	ck_assert_int_eq(mmap_error(fd, PAGE, PROT_READ, MAP_PRIVATE, CUMOOR_MMAP_STATS), EINVAL);
	ck_assert_int_eq(mmap_error(fd, PAGE, PROT_READ, MAP_SHARED, PAGE), EINVAL);
	ck_assert_int_eq(mmap_error(fd, MIB, PROT_READ, MAP_SHARED, CUMOOR_MMAP_STATS), EINVAL);
	ck_assert_int_eq(mmap_error(fd, MIB, PROT_READ, MAP_SHARED, CUMOOR_MMAP_STATES), EINVAL);
	ck_assert_int_eq(mmap_error(fd, MIB, PROT_READ, MAP_SHARED, CUMOOR_MMAP_PLACES), EINVAL);
	ck_assert_ptr_eq(mremap((void *)client.states, STATES_SIZE, MIB, MREMAP_MAYMOVE),
			 MAP_FAILED);
}
END_TEST

START_TEST(a_pci_device_has_its_node)
{
	struct cumoor_ioc_pci_node on_node_1 = { .bus = 0x81 }, host_bridge = { 0 };
	struct cumoor_ioc_pci_node absent = { .bus = 0x81, .device = 5 };

	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PCI_NODE, &on_node_1), 0);
	ck_assert_int_eq(on_node_1.node, 1);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PCI_NODE, &host_bridge), 0);
	ck_assert_int_eq(host_bridge.node, -1);
	ck_assert_int_eq(call(client.fd, CUMOOR_IOC_PCI_NODE, &absent), -ENODEV);
}
END_TEST

void abi_tests(struct cases *cases)
{
	add_for_all(cases, info_gives_the_version_and_the_nodes);
	add_for_all(cases, attach_needs_the_version_and_works_once);
	add_for_all(cases, client_calls_need_a_client);
	add_for_all(cases, unknown_calls_are_refused);
	add_for_all(cases, unknown_flags_are_refused);
	add_for_all(cases, padding_and_bad_values_are_refused);
	add_for_root(cases, budget_calls_check_flags_and_padding);
	add_for_root(cases, card_calls_check_flags_and_padding);
	add_for_root(cases, every_call_survives_odd_arguments);
	add_for_all(cases, a_result_that_cannot_be_written_changes_nothing);
	add_for_all(cases, the_states_are_read_only);
	add_for_all(cases, only_the_areas_can_be_mapped);
	add_for_all(cases, a_pci_device_has_its_node);
}
