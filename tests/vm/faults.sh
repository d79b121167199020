# shellcheck shell=bash
# SPDX-License-Identifier: MIT

# inject_faults PERCENT: fail that share of allocations and user copies, in threads that ask for it
# through make-it-fail. With 0, only fail-nth has an effect.
inject_faults() {
	local dir

	cd /sys/kernel/debug || exit
	for dir in failslab fail_page_alloc fail_usercopy; do
		echo Y >$dir/task-filter
		echo 0 >$dir/verbose
		echo -1 >$dir/times
		echo "$1" >$dir/probability
	done
	echo N >failslab/ignore-gfp-wait
	echo N >fail_page_alloc/ignore-gfp-wait
	echo N >fail_page_alloc/ignore-gfp-highmem
	echo 0 >fail_page_alloc/min-order
	cd "$TMPDIR" || exit
}
