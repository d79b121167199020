// SPDX-License-Identifier: MIT
/* A buffer follows its users: written on the host, copied on the device, and read on the host. */

#include <cumoor.h>
#include <stdio.h>

#define SIZE 64

static int write_greeting(struct cumoor_buffer *buffer)
{
	struct cumoor_access access = { buffer, CUMOOR_WRITE, NULL };
	int err = cumoor_acquire(NULL, &access, 1, NULL);

	if (err)
		return err;
	snprintf((char *)access.ptr, SIZE, "there and back again");
	return cumoor_release(NULL, &access, 1, NULL);
}

static int copy_on_device(struct cumoor_device *dev, struct cumoor_buffer *to,
			  struct cumoor_buffer *from, cumoor_stream s)
{
	struct cumoor_access both[] = { { to, CUMOOR_OVERWRITE, NULL },
					{ from, CUMOOR_READ, NULL } };
	int err = cumoor_acquire(dev, both, 2, s);

	if (err)
		return err;
	/* Kernels would be launched here. */
	err = cumoor_copy(dev, both[0].ptr, both[1].ptr, SIZE, s);
	cumoor_release(dev, both, 2, s);
	return err;
}

/* This is the only call that waits. */
static int print(struct cumoor_buffer *buffer)
{
	struct cumoor_access access = { buffer, CUMOOR_READ, NULL };
	int err = cumoor_acquire(NULL, &access, 1, NULL);

	if (err)
		return err;
	puts((const char *)access.ptr);
	return cumoor_release(NULL, &access, 1, NULL);
}

int main(void)
{
	struct cumoor_buffer *first, *second;
	struct cumoor_device *dev;

	if (cumoor_device_get(0, &dev) || cumoor_buffer_create(SIZE, &first) ||
	    cumoor_buffer_create(SIZE, &second) || write_greeting(first) ||
	    copy_on_device(dev, second, first, NULL) || print(second)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	cumoor_buffer_unref(first);
	cumoor_buffer_unref(second);
	return 0;
}
