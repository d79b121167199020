// SPDX-License-Identifier: MIT
#include "share.h"

#include <cstring>
#include <random>

#include "../device.h"
#include "../error.h"
#include "connection.h"

namespace cumoor
{

/* PyTorch's own allocator takes the first byte for a version, and refuses one as high as this. */
static constexpr char TICKET_MAGIC[8] = "cumoor1";

struct Ticket {
	char magic[sizeof(TICKET_MAGIC)];
	uint64_t address; /* of the owner's socket */
	uint64_t token;
	void *ptr;
};

/* Unless it is a refusal, a message with a descriptor follows for each page. */
struct Reply {
	struct cumoor_export layout;
	char refusal[256];
};

static uint64_t random_word()
{
	std::random_device source;

	return uint64_t(source()) << 32 | source() | 1;
}

static const char *export_pages(const Ticket &ticket, struct cumoor_export &layout,
				Descriptors &fds)
{
	cumoor_device *dev = nullptr;
	int err;

	Device::any([&](Device &device) {
		return device.ledger.with(ticket.ptr, [&](const Block &block) {
			dev = block.token && block.token == ticket.token ? device.dev : nullptr;
		});
	});
	if (!dev)
		return "its owner has freed it";
	err = cumoor_export(dev, ticket.ptr, &layout, nullptr, 0);
	if (err != -ERANGE)
		return cumoor_error();
	std::vector<int> exported(layout.pages);
	if (cumoor_export(dev, ticket.ptr, &layout, exported.data(), exported.size()))
		return cumoor_error();
	fds.swap(exported);
	return "";
}

static void serve(Connection &client)
{
	Ticket ticket;
	Reply reply = {};
	Descriptors fds;

	client.receive(&ticket, sizeof(ticket));
	snprintf(reply.refusal, sizeof(reply.refusal), "%s",
		 export_pages(ticket, reply.layout, fds));
	client.send(&reply, sizeof(reply));
	for (int fd : fds)
		client.send("", 1, fd);
}

static uint64_t own_address()
{
	static const uint64_t address = [] {
		uint64_t chosen = random_word();

		Connection::listen(chosen, serve);
		return chosen;
	}();

	return address;
}

cumoor_block block_at(const void *ptr)
{
	cumoor_block block = {};

	block.struct_size = sizeof(block);
	check(cumoor_block_find(ptr, &block));
	return block;
}

template <class Plain> static std::string bytes_of(const Plain &value)
{
	return { reinterpret_cast<const char *>(&value), sizeof(value) };
}

api::ShareableHandle share(void *ptr)
{
	cumoor_block found = block_at(ptr);
	auto offset_from = [&](void *base) { return ptrdiff_t(uintptr_t(ptr) - uintptr_t(base)); };
	Ticket ticket = {};

	if (found.region) {
		cudaIpcMemHandle_t handle;

		C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, found.region));
		return { offset_from(found.region), bytes_of(handle) };
	}
	std::memcpy(ticket.magic, TICKET_MAGIC, sizeof(TICKET_MAGIC));
	ticket.address = own_address();
	ticket.token = random_word();
	ticket.ptr = found.ptr;
	bool ours = Device::any([&](Device &device) {
		return device.ledger.with(found.ptr, [&](Block &block) {
			ticket.token = block.token = block.token ? block.token : ticket.token;
		});
	});
	TORCH_CHECK(ours, "cumoor cannot share ", ptr,
		    ", which PyTorch did not allocate: clone it");
	return { offset_from(found.ptr), bytes_of(ticket) };
}

bool is_ticket(const std::string &handle)
{
	return handle.size() == sizeof(Ticket) &&
	       !std::memcmp(handle.data(), TICKET_MAGIC, sizeof(TICKET_MAGIC));
}

struct Import {
	cumoor_device *dev;
	void *ptr;
};

static std::mutex dropped_mutex;
static std::vector<Import> &dropped = *new std::vector<Import>; /* tensors outlive exit() */

/*
 * Any stream may still read it, and the owner may reuse it as soon as this returns. If the driver
 * has failed or is gone, the program's next call says which.
 */
static bool close_unless_capturing(Import import)
{
	return cumoor_import_close(import.dev, import.ptr, CUMOOR_STREAM_ALL) != -ENOTSUP;
}

void imports_close_dropped()
{
	std::lock_guard lock(dropped_mutex);
	dropped.erase(std::remove_if(dropped.begin(), dropped.end(), close_unless_capturing),
		      dropped.end());
}

static void close_import(Device &device, void *ptr)
{
	if (forked)
		return;
	{
		std::lock_guard lock(dropped_mutex);
		dropped.push_back({ device.dev, ptr });
	}
	imports_close_dropped();
}

std::shared_ptr<void> redeem(const std::string &handle)
{
	Device &device = Device::get(c10::cuda::current_device());
	Ticket ticket;
	Reply reply;
	Descriptors fds;
	void *ptr;

	std::memcpy(&ticket, handle.data(), sizeof(ticket));
	Connection owner(ticket.address);
	owner.send(&ticket, sizeof(ticket));
	owner.receive(&reply, sizeof(reply));
	reply.refusal[sizeof(reply.refusal) - 1] = '\0';
	TORCH_CHECK(!reply.refusal[0], "cumoor cannot open a shared tensor: ", reply.refusal);
	for (char byte; fds.size() < reply.layout.pages;)
		owner.receive(&byte, 1, &fds);
	check(cumoor_import(device.dev, &reply.layout, fds.data(), &ptr));
	return { ptr, [&device](void *mapped) { close_import(device, mapped); } };
}

} // namespace cumoor
