// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "client.h"
#include "compat.h"
#include "pin.h"
#include "sysfs/dir.h"
#include "sysfs/sysfs.h"

static struct cumoor_client *client_alloc(u64 id)
{
	struct cumoor_client *client = kzalloc(sizeof(*client), GFP_KERNEL_ACCOUNT);

	if (!client)
		return NULL;

	client->id = id;
	client->mm = current->mm;
	client->pid = get_pid(task_tgid(current));
	get_task_comm(client->command, current->group_leader);
	ida_init(&client->pin_ids);
	xa_init_flags(&client->pins, XA_FLAGS_ACCOUNT);
	spin_lock_init(&client->state_lock);
	mutex_init(&client->dirs_lock);
	INIT_LIST_HEAD(&client->dirs);
	return client;
}

static int client_alloc_areas(struct cumoor_client *client)
{
	client->states = vmalloc_user(CUMOOR_MAX_PINS * sizeof(*client->states));
	client->stats = vmalloc_user(sizeof(*client->stats));
	client->places = vmalloc_user(sizeof(*client->places));
	return client->states && client->stats && client->places ? 0 : -ENOMEM;
}

static void client_free_areas(struct cumoor_client *client)
{
	vfree(client->places);
	vfree(client->stats);
	vfree(client->states);
}

static void client_free(struct cumoor_client *client)
{
	mutex_destroy(&client->dirs_lock);
	xa_destroy(&client->pins);
	ida_destroy(&client->pin_ids);
	put_pid(client->pid);
	kfree(client);
}

static void client_end(struct cumoor_client *client)
{
	if (client->ended)
		return;

	client->ended = true;
	cumoor_unpin_all(client);
	cumoor_dirs_remove(&client->dirs);
	cumoor_account_close(&client->account);

	/* The file may stay open, and no longer counts for its user. Mappings hold their pages. */
	client_free_areas(client);
}

static void client_exit_work(struct work_struct *work)
{
	client_end(container_of(work, struct cumoor_client, exit_work));
}

/* Whoever drops an address space last may hold any lock, sysfs's included, so defer the work. */
static void client_owner_exited(struct mmu_notifier *notifier, struct mm_struct *mm)
{
	struct cumoor_client *client = container_of(notifier, struct cumoor_client, exit_notifier);

	queue_work(system_long_wq, &client->exit_work);
}

static const struct mmu_notifier_ops client_exit_ops = {
	.release = client_owner_exited,
};

static int client_watch_owner(struct cumoor_client *client)
{
	INIT_WORK(&client->exit_work, client_exit_work);
	client->exit_notifier.ops = &client_exit_ops;
	return mmu_notifier_register(&client->exit_notifier, client->mm);
}

static struct cumoor_client *client_create(u64 id)
{
	struct cumoor_client *client = client_alloc(id);
	int err;

	if (!client)
		return ERR_PTR(-ENOMEM);

	err = client_alloc_areas(client);
	if (err)
		goto free_areas;
	err = cumoor_account_open(&client->account, client->stats);
	if (err)
		goto free_areas;
	err = cumoor_sysfs_add_client(client);
	if (err)
		goto close;
	err = client_watch_owner(client);
	if (err)
		goto close;
	return client;

close:
	cumoor_dirs_remove(&client->dirs);
	cumoor_account_close(&client->account);
free_areas:
	client_free_areas(client);
	client_free(client);
	return ERR_PTR(err);
}

static void client_destroy(struct cumoor_client *client)
{
	mmu_notifier_unregister(&client->exit_notifier, client->mm);
	cancel_work_sync(&client->exit_work);
	client_end(client);
	client_free(client);
}

u64 cumoor_client_new_id(void)
{
	static atomic64_t last_id;

	return atomic64_inc_return(&last_id);
}

int cumoor_client_attach(struct file *file, u64 id)
{
	struct cumoor_client *client = client_create(id);

	if (IS_ERR(client))
		return PTR_ERR(client);
	if (cmpxchg(&file->private_data, NULL, client)) {
		client_destroy(client);
		return -EISCONN;
	}
	return 0;
}

/* The file's client, provided that the caller owns it. */
struct cumoor_client *cumoor_client_of(struct file *file)
{
	/* Pairs with the cmpxchg() in cumoor_client_attach(). */
	struct cumoor_client *client = smp_load_acquire(&file->private_data);

	if (!client)
		return ERR_PTR(-ENOTCONN);

	/* The notifier holds the mm_struct, so no other address space can have this address. */
	return client->mm == current->mm ? client : ERR_PTR(-EACCES);
}

/* VM_IO stops MADV_DOFORK, by which a child could keep the areas of ended clients without bound. */
#define AREA_FLAGS (VM_DONTCOPY | VM_IO)

int cumoor_client_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct cumoor_client *client = cumoor_client_of(file);

	if (IS_ERR(client))
		return PTR_ERR(client);
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;

	switch (vma->vm_pgoff) {
	case CUMOOR_MMAP_STATS >> PAGE_SHIFT:
		vm_flags_mod(vma, AREA_FLAGS, 0);
		return remap_vmalloc_range(vma, client->stats, 0);
	case CUMOOR_MMAP_PLACES >> PAGE_SHIFT:
		vm_flags_mod(vma, AREA_FLAGS, 0);
		return remap_vmalloc_range(vma, client->places, 0);
	case CUMOOR_MMAP_STATES >> PAGE_SHIFT:
		if (vma->vm_flags & VM_WRITE)
			return -EPERM;
		vm_flags_mod(vma, AREA_FLAGS, VM_MAYWRITE);
		return remap_vmalloc_range(vma, client->states, 0);
	default:
		return -EINVAL;
	}
}

int cumoor_client_release(struct inode *inode, struct file *file)
{
	if (file->private_data)
		client_destroy(file->private_data);
	return 0;
}
