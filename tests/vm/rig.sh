# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# Gets what the rig needs: packages, and kernels, which it keeps in a cache.
# shellcheck disable=SC2034 # the variables are set for the script that sources this one

RIG=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/cumoor
SPEAKER=vm
PATH=$PATH:/usr/sbin:/sbin

# shellcheck source=tools/packaging/apt.sh
. "$RIG/../../tools/packaging/apt.sh"

# unpack_packages DIR PACKAGE...: without installing them, so that nothing lands in /boot.
unpack_packages() {
	local dir=$1 deb

	shift
	say "downloading $*"
	mkdir -p "$dir"
	(cd "$dir" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@")
	for deb in "$dir"/*.deb; do
		dpkg -x "$deb" "$dir"
		rm "$deb"
	done
}

# Sets TARBALL to Debian's tarball of the kernel's source.
fetch_source() {
	TARBALL=$CACHE/source/usr/src/linux-source-6.12.tar.xz
	[ ! -f "$TARBALL" ] || return 0
	apt_update
	rm -rf "$CACHE/source" "$CACHE/source.part"
	unpack_packages "$CACHE/source.part" linux-source-6.12
	mv "$CACHE/source.part" "$CACHE/source"
}

# Sets DEEP to a kernel tree built with deep.config.
build_deep_kernel() {
	local lost

	DEEP=$CACHE/deep
	! cmp -s "$RIG/deep.config" "$DEEP/built.config" || return 0
	need_packages flex bison bc xz-utils
	if [ ! -d "$DEEP" ]; then
		fetch_source
		rm -rf "$DEEP.part"
		mkdir "$DEEP.part"
		tar -xf "$TARBALL" -C "$DEEP.part" --strip-components=1
		mv "$DEEP.part" "$DEEP"
	fi
	say "building a kernel with KASAN, lockdep and kmemleak in $DEEP"
	make -s -C "$DEEP" tinyconfig >/dev/null
	(cd "$DEEP" && scripts/kconfig/merge_config.sh -m .config "$RIG/deep.config" >/dev/null &&
		scripts/config -d SLUB_TINY -d KERNEL_XZ -e KERNEL_GZIP --set-val FRAME_WARN 2048)
	make -s -C "$DEEP" olddefconfig
	if lost=$(grep ^CONFIG "$RIG/deep.config" | grep -vxFf "$DEEP/.config"); then
		die "the kernel's configuration lacks:" "$lost"
	fi
	make -s -C "$DEEP" -j"$(nproc)" bzImage modules
	cp "$RIG/deep.config" "$DEEP/built.config"
}

# Sets CHECKPATCH. It is in no package but the kernel's source.
fetch_checkpatch() {
	CHECKPATCH=$CACHE/checkpatch/checkpatch.pl
	[ ! -x "$CHECKPATCH" ] || return 0
	fetch_source
	rm -rf "$CACHE/checkpatch" "$CACHE/checkpatch.part"
	mkdir "$CACHE/checkpatch.part"
	tar -xf "$TARBALL" -C "$CACHE/checkpatch.part" --strip-components=2 --occurrence \
		linux-source-6.12/scripts/{checkpatch.pl,const_structs.checkpatch,spelling.txt}
	mv "$CACHE/checkpatch.part" "$CACHE/checkpatch"
}

# depends_on PACKAGE PATTERN: the first of its dependencies that matches.
depends_on() {
	grep -m 1 -- "$2" <(apt-cache depends "$1" | sed -n 's/^ *Depends: //p') ||
		die "apt knows no package $1 that depends on $2"
}

# fetch_debian_kernel SERIES: its current release. Sets IMAGE, HEADERS, MODULES_ROOT and RELEASE.
fetch_debian_kernel() {
	local dir=$CACHE/debian-$1 meta=linux-headers-$1-amd64 headers common kbuild release

	[ "$1" != 6.1 ] || meta=linux-headers-amd64
	if [ ! -d "$dir" ]; then
		need_packages kmod
		apt_update
		headers=$(depends_on "$meta" ^linux-headers-)
		common=$(depends_on "$headers" -common)
		kbuild=$(depends_on "$headers" ^linux-kbuild-)
		release=${headers#linux-headers-}
		rm -rf "$dir.part"
		unpack_packages "$dir.part" "linux-image-$release" "$headers" "$common" "$kbuild"
		sed -i "s|/usr/src/|$dir/usr/src/|" "$dir.part/usr/src/$headers/Makefile"
		[ -d "$dir.part/lib/modules" ] || ln -sT usr/lib "$dir.part/lib"
		depmod -b "$dir.part" "$release"
		mv "$dir.part" "$dir"
	fi
	IMAGE=$(echo "$dir"/boot/vmlinuz-*)
	RELEASE=${IMAGE##*/vmlinuz-}
	HEADERS=$dir/usr/src/linux-headers-$RELEASE
	MODULES_ROOT=$dir
}
