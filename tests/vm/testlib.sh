# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# For guest tests that are scripts: expect, any number of times, and then finish.

passed=0 failed=0

# expect WHAT WANTED GOT
expect() {
	if [ "$2" = "$3" ]; then
		passed=$((passed + 1))
	else
		printf 'FAIL: %s: wanted "%s", got "%s"\n' "$@"
		failed=$((failed + 1))
	fi
}

# expect_soon WHAT WANTED COMMAND...: for what is published later, or needs another process to run.
expect_soon() {
	local deadline=$((SECONDS + 120)) got

	while got=$("${@:3}"); [ "$got" != "$2" ] && ((SECONDS < deadline)); do
		sleep 0.1
	done
	expect "$1" "$2" "$got"
}

finish() {
	echo "$passed passed, $failed failed"
	exit $((failed > 0))
}
