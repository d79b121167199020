// SPDX-License-Identifier: MIT
/* Print a word that has been to the device and back. */

#include <cumoor.h>
#include <stdio.h>

int main(void)
{
	char there[] = "moored", back[sizeof(there)] = "";
	struct cumoor_device *dev;
	void *block;

	if (cumoor_device_get(0, &dev) || cumoor_alloc(dev, sizeof(there), NULL, &block) ||
	    cumoor_copy(dev, block, there, sizeof(there), NULL) ||
	    cumoor_copy(dev, back, block, sizeof(back), NULL) || cumoor_free(dev, block, NULL)) {
		fprintf(stderr, "%s\n", cumoor_error());
		return 1;
	}
	puts(back);
	return 0;
}
