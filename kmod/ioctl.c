// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A call writes its results before it takes effect, so that a fault leaves nothing behind. The few
 * that cannot say so in the header.
 */
#include <linux/capability.h>
#include <linux/cgroup.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/nospec.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "budget.h"
#include "card.h"
#include "client.h"
#include "ioctl.h"
#include "numa.h"
#include "pin.h"
#include "record.h"
#include "signals.h"
#include "sysfs/sysfs.h"

static int reply(void __user *to, const void *from, size_t size)
{
	return copy_to_user(to, from, size) ? -EFAULT : 0;
}

static int ioctl_info(void __user *arg)
{
	struct cumoor_ioc_info info = { .version = CUMOOR_ABI_VERSION, .node_count = nr_node_ids };

	return reply(arg, &info, sizeof(info));
}

static int ioctl_attach(struct file *file, void __user *arg)
{
	struct cumoor_ioc_attach attach;

	if (copy_from_user(&attach, arg, sizeof(attach)))
		return -EFAULT;
	if (attach.version != CUMOOR_ABI_VERSION)
		return -EPROTONOSUPPORT;
	if (attach.flags)
		return -EINVAL;
	if (READ_ONCE(file->private_data))
		return -EISCONN;

	attach.id = cumoor_client_new_id();
	return reply(arg, &attach, sizeof(attach)) ?: cumoor_client_attach(file, attach.id);
}

static int reply_pin(void __user *arg, struct cumoor_ioc_pin *request, struct cumoor_pin *pin)
{
	size_t size = min_t(u32, request->node_count, nr_node_ids) * sizeof(*pin->node_bytes);

	if (size && copy_to_user(u64_to_user_ptr(request->node_bytes), pin->node_bytes, size))
		return -EFAULT;
	request->id = pin->id;
	return reply(arg, request, sizeof(*request));
}

static int ioctl_pin(struct cumoor_client *client, void __user *arg)
{
	struct cumoor_ioc_pin request;
	struct cumoor_pin *pin;
	int err;

	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;
	if (request.flags & ~CUMOOR_PIN_READ_ONLY || request.pad || !request.size ||
	    !memchr(request.label, '\0', sizeof(request.label)))
		return -EINVAL;

	pin = cumoor_pin_create(client, &request);
	if (IS_ERR(pin))
		return PTR_ERR(pin);
	err = reply_pin(arg, &request, pin) ?: cumoor_pin_publish(pin);
	if (err)
		cumoor_pin_destroy(pin);
	return err;
}

static int ioctl_unpin(struct cumoor_client *client, void __user *arg)
{
	struct cumoor_ioc_unpin unpin;

	if (copy_from_user(&unpin, arg, sizeof(unpin)))
		return -EFAULT;
	if (unpin.flags)
		return -EINVAL;
	return cumoor_unpin(client, unpin.id);
}

static int ioctl_charge(struct cumoor_client *client, unsigned int cmd, void __user *arg)
{
	struct cumoor_holding holding = {};
	struct cumoor_ioc_charge charge;

	if (copy_from_user(&charge, arg, sizeof(charge)))
		return -EFAULT;
	if (charge.flags || charge.pad || !charge.bytes || !IS_ALIGNED(charge.bytes, PAGE_SIZE))
		return -EINVAL;

	holding.charged_bytes = charge.bytes;
	if (cmd == CUMOOR_IOC_CHARGE)
		return cumoor_account_take(&client->account, NULL, holding);
	return cumoor_account_return(&client->account, NULL, holding);
}

static int ioctl_limit(struct cumoor_account *account, void __user *arg)
{
	struct cumoor_ioc_limit limit;

	limit = account ? cumoor_account_limit(account) : cumoor_caller_limit();
	return reply(arg, &limit, sizeof(limit));
}

static bool is_card_name(const char name[CUMOOR_CARD_SIZE])
{
	return *name && memchr(name, '\0', CUMOOR_CARD_SIZE);
}

static int ioctl_card_join(struct cumoor_client *client, void __user *arg)
{
	struct cumoor_ioc_card_join join;

	if (copy_from_user(&join, arg, sizeof(join)))
		return -EFAULT;
	if (join.flags || !join.size_bytes || join.size_bytes > CUMOOR_MAX_CARD_BYTES ||
	    !is_card_name(join.name) || !strcmp(join.name, CUMOOR_EACH_CARD))
		return -EINVAL;
	return cumoor_card_join(client, &join) ?: reply(arg, &join, sizeof(join));
}

static int ioctl_card_charge(struct cumoor_client *client, unsigned int cmd, void __user *arg)
{
	struct cumoor_ioc_card_charge charge;
	struct cumoor_holding holding = {};
	struct cumoor_card_use *use;

	if (copy_from_user(&charge, arg, sizeof(charge)))
		return -EFAULT;
	use = cumoor_card_use_of(&client->account, charge.card);
	if (!use || charge.flags || !charge.bytes)
		return -EINVAL;

	holding.device_bytes = charge.bytes;
	if (cmd == CUMOOR_IOC_CARD_CHARGE)
		return cumoor_account_take(&client->account, use, holding);
	return cumoor_account_return(&client->account, use, holding);
}

static int ioctl_card_limit(void __user *arg)
{
	struct cumoor_ioc_card_limit request;

	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;
	if (request.flags || request.pad || !memchr(request.name, '\0', sizeof(request.name)))
		return -EINVAL;

	request.limit = cumoor_card_limit(request.name, request.size_bytes);
	return reply(arg, &request, sizeof(request));
}

static int ioctl_card_full(struct cumoor_client *client, void __user *arg)
{
	struct cumoor_ioc_card_full full;
	struct cumoor_card_use *use;

	if (copy_from_user(&full, arg, sizeof(full)))
		return -EFAULT;
	use = cumoor_card_use_of(&client->account, full.card);
	if (!use || full.flags & ~CUMOOR_FULL_BUDGET)
		return -EINVAL;
	return cumoor_signal_send(use, full.flags & CUMOOR_FULL_BUDGET);
}

static int ioctl_signals(struct cumoor_client *client, void __user *arg)
{
	struct cumoor_ioc_signals signals = { cumoor_signals_take(&client->account) };

	return reply(arg, &signals, sizeof(signals));
}

static int ioctl_show_device(struct cumoor_client *client, void __user *arg)
{
	struct cumoor_ioc_show_device show;

	if (copy_from_user(&show, arg, sizeof(show)))
		return -EFAULT;
	if (show.flags || show.index >= CUMOOR_STATS_DEVICES)
		return -EINVAL;
	return cumoor_sysfs_add_device(client, show.index);
}

static int ioctl_pci_node(void __user *arg)
{
	struct cumoor_ioc_pci_node pci;

	if (copy_from_user(&pci, arg, sizeof(pci)))
		return -EFAULT;
	if (pci.flags || pci.pad)
		return -EINVAL;
	return cumoor_numa_pci_node(&pci) ?: reply(arg, &pci, sizeof(pci));
}

static int ioctl_node(void __user *arg)
{
	struct cumoor_ioc_node node;

	if (copy_from_user(&node, arg, sizeof(node)))
		return -EFAULT;
	if (node.flags)
		return -EINVAL;
	if (node.node >= nr_node_ids)
		return -ENODEV;

	node.pinned_bytes = cumoor_numa_pinned_bytes(array_index_nospec(node.node, nr_node_ids));
	return reply(arg, &node, sizeof(node));
}

static int change_budget(const struct cumoor_ioc_card_budget *request, bool set)
{
	struct cgroup *cgroup = cgroup_get_from_fd(request->cgroup_fd);
	int err;

	if (IS_ERR(cgroup))
		return PTR_ERR(cgroup);
	err = set ? cumoor_budget_set(cgroup, request) : cumoor_budget_remove(cgroup, request);
	cgroup_put(cgroup);
	return err;
}

static int ioctl_budget(bool set, void __user *arg)
{
	struct cumoor_ioc_card_budget request = { .share_ppm = CUMOOR_WHOLE_CARD };
	struct cumoor_ioc_budget budget;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (copy_from_user(&budget, arg, sizeof(budget)))
		return -EFAULT;
	if (budget.flags || (!set && budget.limit_bytes))
		return -EINVAL;

	request.cgroup_fd = budget.cgroup_fd;
	request.limit_bytes = budget.limit_bytes;
	return change_budget(&request, set);
}

static int ioctl_card_budget(bool set, void __user *arg)
{
	struct cumoor_ioc_card_budget request;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;
	if (request.flags & ~CUMOOR_BUDGET_KEEP_LOWER || request.pad ||
	    !is_card_name(request.card) || request.share_ppm > CUMOOR_WHOLE_CARD)
		return -EINVAL;
	if (!set && (request.flags || request.limit_bytes || request.share_ppm))
		return -EINVAL;
	return change_budget(&request, set);
}

static int ioctl_record(void __user *arg)
{
	struct cumoor_ioc_record record;
	struct cgroup *cgroup;
	int err;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (copy_from_user(&record, arg, sizeof(record)))
		return -EFAULT;
	if (record.flags)
		return -EINVAL;

	cgroup = cgroup_get_from_fd(record.cgroup_fd);
	if (IS_ERR(cgroup))
		return PTR_ERR(cgroup);
	err = cumoor_record_read(cgroup, &record);
	cgroup_put(cgroup);
	return err ?: reply(arg, &record, sizeof(record));
}

static int ioctl_budget_next(void __user *arg)
{
	struct cumoor_ioc_budget_next *next;
	int err = -EINVAL;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	next = memdup_user(arg, sizeof(*next));
	if (IS_ERR(next))
		return PTR_ERR(next);

	if (!next->flags && !next->pad)
		err = cumoor_budget_next(next) ?: reply(arg, next, sizeof(*next));
	kfree(next);
	return err;
}

static int dispatch(struct file *file, unsigned int cmd, void __user *arg)
{
	struct cumoor_client *client = cumoor_client_of(file);
	int no_client = PTR_ERR_OR_ZERO(client);

	switch (cmd) {
	case CUMOOR_IOC_INFO:
		return ioctl_info(arg);
	case CUMOOR_IOC_ATTACH:
		return ioctl_attach(file, arg);
	case CUMOOR_IOC_PIN:
		return no_client ?: ioctl_pin(client, arg);
	case CUMOOR_IOC_UNPIN:
		return no_client ?: ioctl_unpin(client, arg);
	case CUMOOR_IOC_CHARGE:
	case CUMOOR_IOC_UNCHARGE:
		return no_client ?: ioctl_charge(client, cmd, arg);
	case CUMOOR_IOC_LIMIT:
		if (no_client == -ENOTCONN)
			return ioctl_limit(NULL, arg);
		return no_client ?: ioctl_limit(&client->account, arg);
	case CUMOOR_IOC_SHOW_DEVICE:
		return no_client ?: ioctl_show_device(client, arg);
	case CUMOOR_IOC_PCI_NODE:
		return ioctl_pci_node(arg);
	case CUMOOR_IOC_NODE:
		return ioctl_node(arg);
	case CUMOOR_IOC_BUDGET_SET:
	case CUMOOR_IOC_BUDGET_REMOVE:
		return ioctl_budget(cmd == CUMOOR_IOC_BUDGET_SET, arg);
	case CUMOOR_IOC_BUDGET_NEXT:
		return ioctl_budget_next(arg);
	case CUMOOR_IOC_CARD_JOIN:
		return no_client ?: ioctl_card_join(client, arg);
	case CUMOOR_IOC_CARD_CHARGE:
	case CUMOOR_IOC_CARD_UNCHARGE:
		return no_client ?: ioctl_card_charge(client, cmd, arg);
	case CUMOOR_IOC_CARD_LIMIT:
		return ioctl_card_limit(arg);
	case CUMOOR_IOC_CARD_FULL:
		return no_client ?: ioctl_card_full(client, arg);
	case CUMOOR_IOC_SIGNALS:
		return no_client ?: ioctl_signals(client, arg);
	case CUMOOR_IOC_CARD_BUDGET_SET:
	case CUMOOR_IOC_CARD_BUDGET_REMOVE:
		return ioctl_card_budget(cmd == CUMOOR_IOC_CARD_BUDGET_SET, arg);
	case CUMOOR_IOC_RECORD:
		return ioctl_record(arg);
	default:
		return -ENOTTY;
	}
}

long cumoor_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	int err = dispatch(file, cmd, (void __user *)arg);

	/* Registering a notifier gives way to any signal. A failed call has changed nothing. */
	return err == -EINTR ? -ERESTARTNOINTR : err;
}
