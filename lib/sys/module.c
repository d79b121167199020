// SPDX-License-Identifier: MIT
#include "sys/module.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sys/error.h"
#include "sys/log.h"
#include "sys/size.h"

#define STATES_SIZE (CUMOOR_MAX_PINS * sizeof(uint32_t))
#define MEMFD_SIZE (CUMOOR_MMAP_PLACES + sizeof(struct cumoor_stats_places))

_Atomic uint64_t module_pinned_bytes;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int fd = -1;  /* the module's, or the memfd */
static int shut_out; /* why a module that is there, and may have a budget, has no room for us */
static struct cumoor_stats_area *area;
static const _Atomic uint32_t *states; /* NULL without the module */

/* What this process has said of each card. An entry never changes once its number is out. */
static struct cumoor_ioc_card_join joined[CUMOOR_MAX_CARDS];
static pthread_mutex_t join_lock = PTHREAD_MUTEX_INITIALIZER;

static void *map(size_t size, int protection, off_t offset)
{
	void *memory = mmap(NULL, size, protection, MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

/* A forked child that kept the memfd would be listed with its parent's figures. */
static void close_descriptor(void)
{
	if (fd >= 0)
		close(fd);
	fd = -1;
}

static int attach_to_module(void)
{
	struct cumoor_ioc_attach attach = { .version = CUMOOR_ABI_VERSION };
	int err;

	fd = open(CUMOOR_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	if (fd >= 0 && !ioctl(fd, CUMOOR_IOC_ATTACH, &attach))
		area = map(sizeof(*area), PROT_READ | PROT_WRITE, CUMOOR_MMAP_STATS);
	if (area)
		states = map(STATES_SIZE, PROT_READ, CUMOOR_MMAP_STATES);
	if (states)
		return 0;
	err = last_errno();
	if (area)
		munmap(area, sizeof(*area));
	area = NULL;
	close_descriptor();
	return err;
}

static void attach(void)
{
	int err = attach_to_module();

	if (err == -ENOSPC || err == -ENOMEM ||
	    (err == -EMFILE && !access(CUMOOR_DEVICE_PATH, F_OK)))
		shut_out = err;
	else if (err && err != -ENOENT && err != -ENODEV && err != -ENXIO) {
		error_set_errno(err, "going on without the kernel module: " CUMOOR_DEVICE_PATH);
		log_message("%s", cumoor_error());
	}
	if (err)
		fd = memfd_create(CUMOOR_STATS_MEMFD, MFD_CLOEXEC);
	if (err && fd >= 0 && !ftruncate(fd, MEMFD_SIZE))
		area = map(sizeof(*area), PROT_READ | PROT_WRITE, 0);
	pthread_atfork(NULL, NULL, close_descriptor);
}

bool module_attached(void)
{
	pthread_once(&once, attach);
	return states;
}

struct cumoor_stats_area *module_stats_area(void)
{
	pthread_once(&once, attach);
	return area;
}

struct cumoor_stats_places *module_map_places(void)
{
	if (!module_stats_area())
		return NULL;
	return map(sizeof(struct cumoor_stats_places), PROT_READ | PROT_WRITE, CUMOOR_MMAP_PLACES);
}

void module_show_device(int index)
{
	if (module_attached())
		ioctl(fd, CUMOOR_IOC_SHOW_DEVICE,
		      &(struct cumoor_ioc_show_device){ .index = index });
}

static struct cumoor_ioc_limit current_limit(void)
{
	struct cumoor_ioc_limit limit = { 0 };

	if (module_attached())
		ioctl(fd, CUMOOR_IOC_LIMIT, &limit);
	return limit;
}

int module_fail_budget(size_t size)
{
	struct cumoor_ioc_limit limit = current_limit();

	return fail(-EDQUOT,
		    "cannot pin %s: the job's processes have pinned %s of their budget of %s. Pin "
		    "less, or ask the machine's admin for more.",
		    SIZE(size), SIZE(limit.used_bytes), SIZE(limit.limit_bytes));
}

int module_check_budget(size_t size)
{
	struct cumoor_ioc_limit limit = current_limit();

	if (limit.kind != CUMOOR_LIMIT_BUDGET ||
	    size <= excess(limit.limit_bytes, limit.used_bytes))
		return 0;
	return module_fail_budget(size);
}

int module_try_budget(size_t size)
{
	struct cumoor_ioc_charge charge = { .bytes = size };
	int err = module_check_budget(size);

	if (!err || ioctl(fd, CUMOOR_IOC_CHARGE, &charge))
		return err;
	ioctl(fd, CUMOOR_IOC_UNCHARGE, &charge);
	return 0;
}

static int ask_module(void *ptr, const char *label, struct pin *pin)
{
	struct cumoor_ioc_pin request = { .address = (uintptr_t)ptr, .size = pin->size };
	struct cumoor_ioc_charge charge = { .bytes = pin->size };

	snprintf(request.label, sizeof(request.label), "%s", label);
	if (ptr ? ioctl(fd, CUMOOR_IOC_PIN, &request) : ioctl(fd, CUMOOR_IOC_CHARGE, &charge))
		return last_errno();
	pin->kind = ptr ? PIN_PINNED : PIN_CHARGED;
	pin->id = request.id;
	return 0;
}

/* Under a budget nothing may go unaccounted, whatever the reason. */
static int explain_refusal(int err, const void *ptr, size_t size)
{
	struct cumoor_ioc_limit limit = current_limit();

	if (err == -EDQUOT)
		return module_fail_budget(size);
	if (err == -EFAULT || err == -EOVERFLOW)
		return fail(-EFAULT, "cannot pin %s at %p: it is not all writable, ordinary memory",
			    SIZE(size), ptr);
	if (err == -ENOSPC && limit.kind == CUMOOR_LIMIT_BUDGET)
		return fail(
			-EMFILE,
			"cannot pin %s: the kernel module allows %d pins in a process, and max_user_pins for a user. Register fewer, larger ranges.",
			SIZE(size), CUMOOR_MAX_PINS);
	if (err != -EPERM && err != -ENOSPC)
		return fail_errno(err, "the kernel module cannot pin %s", SIZE(size));
	if (err == -EPERM)
		warn_once(
			"the memlock limit of %s is reached, so further pinned memory is shown as "
			"unaccounted, and is not watched; `ulimit -l` or a budget lifts that",
			SIZE(limit.limit_bytes));
	else
		warn_once("there are too many pins, so further ones are shown as unaccounted");
	return 0;
}

/* A forked child has neither the descriptor nor the area. */
static bool has_area(void)
{
	return module_stats_area() && fd >= 0;
}

/* At once, since the module takes it into the job's peak. Relaxed: nothing else depends on it. */
static void add_unaccounted(uint64_t bytes)
{
	if (has_area())
		__atomic_fetch_add(&area->unaccounted_bytes, bytes, __ATOMIC_RELAXED);
}

static int fail_shut_out(const char *action)
{
	if (shut_out != -ENOSPC)
		return fail_errno(shut_out,
				  "cannot %s, since the kernel module took no more clients",
				  action);
	return fail(
		-EMFILE,
		"cannot %s: the kernel module took no more clients of this user. End some processes, or ask the admin to raise its max_user_clients.",
		action);
}

int module_pin(void *ptr, size_t size, const char *label, struct pin *pin)
{
	int err;

	*pin = (struct pin){ 0 };
	if (!module_attached() && shut_out)
		return fail_shut_out("pin");
	*pin = (struct pin){ .size = size, .kind = PIN_UNACCOUNTED };
	err = module_attached() ? ask_module(ptr, label, pin) : 0;
	if (err)
		err = explain_refusal(err, ptr, size);
	if (err) {
		pin->kind = PIN_NONE;
		return err;
	}
	module_pinned_bytes += size;
	if (pin->kind == PIN_UNACCOUNTED)
		add_unaccounted(size);
	return 0;
}

void module_unpin(struct pin *pin)
{
	if (pin->kind == PIN_PINNED)
		ioctl(fd, CUMOOR_IOC_UNPIN, &(struct cumoor_ioc_unpin){ .id = pin->id });
	else if (pin->kind == PIN_CHARGED)
		ioctl(fd, CUMOOR_IOC_UNCHARGE, &(struct cumoor_ioc_charge){ .bytes = pin->size });
	else if (pin->kind == PIN_UNACCOUNTED)
		add_unaccounted(-(uint64_t)pin->size);
	module_pinned_bytes -= pin->kind == PIN_NONE ? 0 : pin->size;
	pin->kind = PIN_NONE;
}

bool pin_is_stale(const struct pin *pin)
{
	return pin->kind == PIN_PINNED && states[pin->id] != CUMOOR_STATE_LIVE;
}

static int join_card(struct cumoor_ioc_card_join *join)
{
	int err = 0;

	pthread_mutex_lock(&join_lock);
	if (ioctl(fd, CUMOOR_IOC_CARD_JOIN, join))
		err = last_errno();
	else if (!joined[join->card - 1].card)
		joined[join->card - 1] = *join;
	pthread_mutex_unlock(&join_lock);
	return err;
}

int module_card_join(const char *name, uint64_t size)
{
	struct cumoor_ioc_card_join join = { .size_bytes = min_u64(size, CUMOOR_MAX_CARD_BYTES) };
	int err;

	if (!module_attached())
		return shut_out ? fail_shut_out("count device memory") : 0;
	if (fd < 0) /* in a forked child */
		return 0;
	snprintf(join.name, sizeof(join.name), "%s", name);
	err = join_card(&join);
	if (err == -ENOSPC)
		return fail(
			-EMFILE,
			"cannot count device memory: the kernel module allows %d cards in a process, and max_user_cards for a user. End some processes, or ask the admin to raise that.",
			CUMOOR_MAX_CARDS);
	if (err && err != -ENOTTY) /* an older module has no budgets for cards */
		return fail_errno(err, "the kernel module cannot count the memory of card %s",
				  name);
	return (int)join.card;
}

int module_card_charge(int card, uint64_t bytes)
{
	struct cumoor_ioc_card_charge charge = { .card = card, .bytes = bytes };

	if (!card || !bytes || !ioctl(fd, CUMOOR_IOC_CARD_CHARGE, &charge))
		return 0;
	return errno == EBADF ? 0 : -EDQUOT;
}

void module_card_uncharge(int card, uint64_t bytes)
{
	struct cumoor_ioc_card_charge charge = { .card = card, .bytes = bytes };

	if (card && bytes)
		ioctl(fd, CUMOOR_IOC_CARD_UNCHARGE, &charge);
}

static bool ask_budget(int module, const char *name, uint64_t size, uint64_t *limit, uint64_t *used)
{
	struct cumoor_ioc_card_limit asked = { .size_bytes = size };

	snprintf(asked.name, sizeof(asked.name), "%s", name);
	if (ioctl(module, CUMOOR_IOC_CARD_LIMIT, &asked) || asked.limit.kind != CUMOOR_LIMIT_BUDGET)
		return false;
	*limit = asked.limit.limit_bytes;
	*used = asked.limit.used_bytes;
	return true;
}

bool module_card_budget(int card, uint64_t *limit, uint64_t *used)
{
	return card &&
	       ask_budget(fd, joined[card - 1].name, joined[card - 1].size_bytes, limit, used);
}

bool module_card_budget_peek(const char *name, uint64_t size, uint64_t *limit, uint64_t *used)
{
	int module = open(CUMOOR_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	bool found = module >= 0 && ask_budget(module, name ?: "", size, limit, used);

	if (module >= 0)
		close(module);
	return found;
}

bool module_pin_budget_peek(void)
{
	struct cumoor_ioc_attach attach = { .version = CUMOOR_ABI_VERSION };
	struct cumoor_ioc_limit limit = { 0 };
	int module = open(CUMOOR_DEVICE_PATH, O_RDWR | O_CLOEXEC);

	if (module < 0)
		return false;
	/* An older module answers only a client. */
	if (ioctl(module, CUMOOR_IOC_LIMIT, &limit) && !ioctl(module, CUMOOR_IOC_ATTACH, &attach))
		ioctl(module, CUMOOR_IOC_LIMIT, &limit);
	close(module);
	return limit.kind == CUMOOR_LIMIT_BUDGET;
}

bool module_card_full(int card, bool over_budget)
{
	struct cumoor_ioc_card_full full = { card, over_budget ? CUMOOR_FULL_BUDGET : 0 };

	return card && ioctl(fd, CUMOOR_IOC_CARD_FULL, &full) && errno == EINPROGRESS;
}

uint64_t module_take_signals(void)
{
	struct cumoor_ioc_signals signals = { 0 };

	if (module_attached())
		ioctl(fd, CUMOOR_IOC_SIGNALS, &signals);
	return signals.cards;
}

/* An older module cannot be polled, and so would always seem readable. */
int module_signal_fd(void)
{
	bool known = module_attached() && ioctl(fd, CUMOOR_IOC_CARD_FULL, NULL) && errno != ENOTTY;

	return known ? fd : -1;
}

/* Relaxed, since nothing else is read on the strength of a count. */
void module_note_refusals(bool pinned, int change)
{
	if (has_area())
		__atomic_fetch_add(pinned ? &area->counts.pinned_refusals
					  : &area->counts.device_refusals,
				   change, __ATOMIC_RELAXED);
}

void module_note_moved(enum cumoor_direction direction, uint64_t bytes)
{
	if (has_area())
		__atomic_fetch_add(&area->counts.moved_bytes[direction], bytes, __ATOMIC_RELAXED);
}
