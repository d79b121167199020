# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# For scripts that install the Debian packages that they lack. Their messages start with $SPEAKER.

say() {
	echo "$SPEAKER: $*" >&2
}

die() {
	say "$@"
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Package lists go out of date, so refresh them once in a run that needs them.
apt_update() {
	[ -n "${APT_UPDATED:-}" ] || as_root apt-get -qq update >&2
	APT_UPDATED=1
}

apt_get() {
	apt_update
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
		--no-install-recommends "$@" >/dev/null
}

need_packages() {
	local package missing=()

	if ! command -v apt-get >/dev/null; then
		say "no apt here; assuming the equivalents of: $*"
		return
	fi
	for package; do
		dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
			missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	say "installing ${missing[*]}"
	apt_get install "${missing[@]}"
}
